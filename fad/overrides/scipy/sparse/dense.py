"""`np.matrix`, which SciPy's older sparse classes return from `sum`, `todense` and sums with arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.array.subclasses import new_instance
from fad.core.arrays import Array
from fad.core.values import class_of, data_of


def is_matrix(x: object) -> bool:
    return issubclass(class_of(x), np.matrix)


def as_matrix(x: Array) -> Any:
    """`np.asmatrix`, for traced and plain values."""
    return new_instance(np.matrix, np.atleast_2d(x), None)


def as_plain_array(x: Any) -> Any:
    """The array of a matrix, traced or not. Anything else is returned as it is."""
    return data_of(x) if is_matrix(x) else x
