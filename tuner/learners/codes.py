"""Class codes inside kernels."""

from tuner.core.arrays import Codes
from tuner.kernels.compilation import inlined


@inlined
def count_codes(codes: Codes) -> int:
    """Return the largest code plus 1, or 0 if there is none.

    NumPy's `max` takes several times as long to compile, and to call on one row.
    """
    count = 0
    for code in codes.flat:
        if code >= count:
            count = int(code) + 1
    return count
