"""What the twins of `scipy.linalg` share: SciPy's checks of its arguments, and calls over stacks of matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.layout import UNKNOWN
from fad.array.operands import converted, operand
from fad.core import tree
from fad.core.arrays import Array
from fad.core.overrides import F, implements
from fad.core.tracing import Tracer
from fad.core.values import as_result
from fad.primitives.checks import check_that


def lapack_twin(*originals: Any) -> Callable[[F], F]:
    """`implements`, for functions whose results are in C or in Fortran order, as the release of SciPy has it."""

    def loose(x: Any) -> Any:
        x = as_result(x) if isinstance(x, np.ndarray) else x
        if type(x) is Tracer and len(x.shape) > 1:
            x._layout = UNKNOWN  # type: ignore[attr-defined]
        return x

    def register(function: F) -> F:
        @implements(*originals, aliases=True)
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return tree.map(loose, function(*args, **kwargs))

        return function

    return register


def checked(check_finite: bool, *xs: Any) -> list[Array]:
    """The operands in the least of LAPACK's dtypes that holds them all."""
    arrays = [operand(x) for x in xs]
    for x in arrays if check_finite else ():
        check_that(np.isfinite(x), "array must not contain infs or NaNs")
    dtype = np.result_type(np.float32, *[x.dtype for x in arrays])
    if dtype.char not in "fdFD":
        dtype = np.dtype(np.complex128 if dtype.kind == "c" else np.float64)
    return [converted(x, dtype) for x in arrays]


def square(a: Array) -> Array:
    if a.ndim < 2 and a.size == 1:
        return np.reshape(a, (1, 1))
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix, but got shape {a.shape}")
    return a


def each_matrix(function: Callable[..., Any], like: Any, *stacks: Any) -> Any:
    """`function` of the matrices of some stacks, in the shape and dtype of `like`. Older SciPy takes no stacks."""
    result = np.empty(like.shape, like.dtype)
    for index in np.ndindex(stacks[0].shape[:-2]) if result.size else ():
        result[index] = function(*[x[index] for x in stacks])
    return result
