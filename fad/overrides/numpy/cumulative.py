"""Cumulative sums and products."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fad.array.operands import operand
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy.reductions import accumulator
from fad.overrides.numpy.shapes import with_axis
from fad.primitives import cumulative
from fad.primitives.movement import moved


def along(f: Callable[[Array], Array], x: Array, axis: int | None) -> Array:
    """Apply a function that works along the last axis to another, or for `None` to the flattened array."""
    x, axis = with_axis(x, axis)
    last = x.ndim - 1
    return moved(f(moved(x, axis, last)), last, axis)


def running(ufunc: np.ufunc, x: Array) -> Array:
    """`ufunc.accumulate` along the last axis, in the dtype of `x`."""
    if x.shape[-1] < 2:
        return x
    if ufunc is np.add:
        return cumulative.cumsum(x, reverse=False)
    return cumulative.accumulate(x, ufunc=ufunc)


def _classic(ufunc: np.ufunc) -> Callable[..., Array]:
    """The override of `np.cumsum` or `np.cumprod`."""

    def classic(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> Array:
        return along(lambda rows: running(ufunc, rows), accumulator(operand(a), dtype), axis)

    return classic


cumsum = implements(np.cumsum)(_classic(np.add))
cumprod = implements(np.cumprod)(_classic(np.multiply))


def _standard(ufunc: np.ufunc) -> Callable[..., Array]:
    """The override of the array API's `cumulative_sum` or `cumulative_prod`."""

    def standard(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        include_initial: bool = False,
    ) -> Array:
        def totals(rows: Array) -> Array:
            result = running(ufunc, rows)
            return cumulative.padded(result, ufunc.identity) if include_initial else result

        x = accumulator(operand(x), dtype)
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
        return along(totals, x, axis)

    return standard


implements(getattr(np, "cumulative_sum", None))(_standard(np.add))
implements(getattr(np, "cumulative_prod", None))(_standard(np.multiply))
