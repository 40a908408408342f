"""The parameters of `blend`: online stacking, with a calibrator or a linear stacker on top."""

from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import Ge, Le, MaxLen, MinLen, doc

from tuner.learners.settings import Settings

MAX_MEMBERS = 50


@dataclass(eq=False, repr=False)
class BlendSettings(Settings):
    """Online stacking of stream models, whose weights are updated as labels arrive."""

    name = "blend"
    description = "The best trials of the other models, weighted as labels arrive"

    members: Annotated[
        list[Any],
        MinLen(1),
        MaxLen(MAX_MEMBERS),
        doc('Each is a table of a model and its parameters: { model = "online-knn", k = 5 }.'),
    ] = None  # type: ignore[assignment]
    adaptation: Annotated[
        float, Ge(0), Le(1), doc("How quickly the members' weights may change.")
    ] = 3e-5
    shrinkage: Annotated[
        float, Ge(1), Le(1e6), doc("Classification: how strongly the weights are held equal.")
    ] = 1.0
