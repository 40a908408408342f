"""Categories as salted digests, which is how a study database and its exports hold them.

A digested category is "<prefix><salt> <digest> <digest of its loose spelling>". Cells are stripped
of spaces, so none is mistaken for one.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from hashlib import blake2b

from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.spelling import ANY_DATE, ANY_NUMBER, normalize_category
from tuner.io.parsing.cells import MISSING_TOKENS

_PREFIX = " #"
# These describe a column's type and not its contents, and parsers look for them.
_KEYWORDS = {*MISSING_TOKENS, "", ANY_DATE, ANY_NUMBER, "true", "false", "0", "1"}


class CategoryMap[Value]:
    """Values by category. The keys may be digested, and lookups take the category in clear.

    >>> column = digest_column(Column("zip", "categorical", ("07", "12")), salt="a1")
    >>> indices = CategoryMap({category: i for i, category in enumerate(column.categories)})
    >>> indices.get("12"), indices.get("7"), indices.get_by_loose_spelling("7")
    (1, None, 0)
    """

    def __init__(self, values: Mapping[str, Value]) -> None:
        self._salt = ""
        self._exact: dict[str, Value] = {}
        self._loose: dict[str, Value] = {}
        for category, value in values.items():
            if category.startswith(_PREFIX) and category.count(" ") == 3:
                self._salt, exact, loose = category.removeprefix(_PREFIX).split(" ")
            else:
                exact, loose = category, normalize_category(category, "loose")
            self._exact[exact] = value
            self._loose.setdefault(loose, value)

    def get(self, category: str) -> Value | None:
        return self._exact.get(_compute_key(category, self._salt))

    def get_by_loose_spelling(self, spelling: str) -> Value | None:
        """Return the value of the first category whose loose spelling this is."""
        return self._loose.get(_compute_key(spelling, self._salt))


def digest_column(column: Column, salt: str) -> Column:
    """Return the column without cell values. One that is already digested stays as it is."""

    def digest(category: str) -> str:
        if category in _KEYWORDS or category.startswith(_PREFIX):
            return category
        keys = (
            _compute_key(text, salt) for text in (category, normalize_category(category, "loose"))
        )
        return " ".join([_PREFIX + salt, *keys])

    categories = tuple(map(digest, column.categories))
    return replace(column, categories=categories, usual=digest(column.usual))


@lru_cache(maxsize=4096)
def _compute_key(category: str, salt: str) -> str:
    if not salt or category in _KEYWORDS:
        return category
    message = f"{salt} {category}".encode(errors="backslashreplace")
    return blake2b(message, digest_size=8).hexdigest()
