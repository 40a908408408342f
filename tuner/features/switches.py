"""The parameters that enable optional features."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import doc

from tuner.features.layout import SWITCHES

OnOff = Literal["off", "on"]


@dataclass(eq=False, repr=False, kw_only=True)
class FeatureSettings:
    """Each parameter applies only if the encoding has columns of its kind."""

    calendar: Annotated[OnOff, doc("Hour, weekday and month, and the age of other dates.")] = "off"
    codes: Annotated[OnOff, doc("Also encodes integer columns as categories.")] = "off"
    many_values: Annotated[OnOff, doc("High-cardinality columns, hashed or target-encoded.")] = (
        "off"
    )
    text: Annotated[OnOff, doc("The words of text columns, hashed or target-encoded.")] = "off"

    @property
    def switches(self) -> tuple[str, ...]:
        """The names of the parameters that are "on"."""
        return tuple(name for name in SWITCHES if getattr(self, name, "off") == "on")
