"""What River expects of an estimator, besides learning and predicting."""

import pickle
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, Self

from sklearn.base import clone


class RiverMixin:
    """Its subclasses are virtual subclasses of River's estimators, since River is optional."""

    _supervised = _is_stochastic = True

    @property
    def _tags(self) -> set[str]:
        return set()

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"threshold", "positive"} & self._get_params().keys()

    def mutate(self, new_attrs: Mapping[str, Any]) -> None:
        """Change the parameters that take effect on a trained model."""
        for name in new_attrs.keys() - self._mutable_attributes:
            raise ValueError(f"{name!r} is not a mutable attribute of {type(self).__name__}.")
        self.set_params(**new_attrs)  # type: ignore[attr-defined]

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {}

    def _unit_test_skips(self) -> set[str]:
        return set()

    def clone(
        self, new_params: Mapping[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return a model with the same parameters that, by default, is untrained."""
        copied: Any = deepcopy(self) if include_attributes else clone(self)
        return copied.set_params(**new_params or {})

    def _get_params(self) -> dict[str, Any]:
        return self.get_params(deep=False)  # type: ignore[attr-defined]

    @property
    def _raw_memory_usage(self) -> int:
        return len(pickle.dumps(self, pickle.HIGHEST_PROTOCOL))

    @property
    def _memory_usage(self) -> str:
        return f"{self._raw_memory_usage / 2**20:.2f} MiB"
