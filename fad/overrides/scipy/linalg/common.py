"""Helpers for the overrides of `scipy.linalg`: SciPy's argument checks, and calls over stacks of matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.array.layout import UNKNOWN
from fad.array.operands import converted, operand
from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.overrides import F
from fad.core.tracing import Tracer
from fad.core.values import as_result
from fad.overrides.scipy.signatures import implements_by_name
from fad.primitives.checks import check_that
from fad.primitives.movement import broadcast_to


def implements_lapack(*originals: Any, ignored: str = "", refused: str = "") -> Callable[[F], F]:
    """Like `implements_by_name`, but marks the memory layout of the results as unknown.

    SciPy returns C or Fortran order depending on its release, so a write that depends on the order must be refused.
    """

    def with_unknown_layout(x: Any) -> Any:
        x = as_result(x) if isinstance(x, np.ndarray) else x
        if type(x) is Tracer and len(x.shape) > 1:
            x._layout = UNKNOWN
        return x

    def register(function: F) -> F:
        @implements_by_name(*originals, ignored=f"overwrite_a overwrite_b {ignored}", refused=refused, aliases=True)
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return tree.map(with_unknown_layout, function(*args, **kwargs))

        return function

    return register


def checked(check_finite: bool, *xs: ArrayLike) -> list[Array]:
    """The operands in the smallest LAPACK dtype that holds them all, after SciPy's optional check for inf and NaN."""
    arrays = [operand(x) for x in xs]
    for x in arrays if check_finite else ():
        check_that(np.isfinite(x), "array must not contain infs or NaNs")
    dtype = np.result_type(np.float32, *[x.dtype for x in arrays])
    if dtype.char not in "fdFD":
        dtype = np.dtype(np.complex128 if dtype.kind == "c" else np.float64)
    return [converted(x, dtype) for x in arrays]


def square(a: Array) -> Array:
    """Check that `a` is a square matrix or a stack of them. As in SciPy, a single number is a 1 by 1 matrix."""
    if a.ndim < 2 and a.size == 1:
        return np.reshape(a, (1, 1))
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix, but got shape {a.shape}")
    return a


def broadcast_stacks(xs: Sequence[Array], core: int = 2) -> list[Array]:
    """Give each operand at least `core` axes, and broadcast the batch axes before those against each other."""
    xs = [np.reshape(x, (1,) * (core - x.ndim) + x.shape) if x.ndim < core else x for x in xs]
    stack = np.broadcast_shapes(*[x.shape[:-core] for x in xs])
    return [broadcast_to(x, stack + x.shape[-core:]) for x in xs]


def each_matrix(function: Callable[..., Any], like: Array | Type, *stacks: Any) -> np.ndarray:
    """Map `function` over stacks of matrices, which older SciPy cannot. The result has `like`'s shape and dtype."""
    result = np.empty(like.shape, like.dtype)
    for index in np.ndindex(stacks[0].shape[:-2]) if result.size else ():
        result[index] = function(*[x[index] for x in stacks])
    return result
