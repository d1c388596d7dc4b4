"""Reductions that skip NaN. Each NaN is replaced before any arithmetic, so its derivative is 0 and it cannot spread.

The variances are in `statistics`, and the medians and quantiles in `quantiles`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array.operands import converted, operand
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy import cumulative, reductions
from fad.overrides.numpy.arguments import Axes
from fad.primitives.checks import check_that
from fad.primitives.elementwise import where as select


def _filled(a: ArrayLike, value: ArrayLike) -> Array:
    x = operand(a)
    return select(np.isnan(x), x.dtype.type(value), x) if x.dtype.kind in "fc" else x


def _with_neutral(original: Callable[..., Any], function: Callable[..., Array], neutral: int) -> None:
    def skipping(a: ArrayLike, *args: Any, **options: Any) -> Array:
        return function(_filled(a, neutral), *args, **options)

    skipping.__wrapped__ = function  # type: ignore[attr-defined]  # it has the same signature
    implements(original)(skipping)


_with_neutral(np.nansum, reductions.sum, 0)
_with_neutral(np.nanprod, reductions.prod, 1)
_with_neutral(np.nancumsum, cumulative.cumsum, 0)
_with_neutral(np.nancumprod, cumulative.cumprod, 1)


@implements(np.nanmean)
def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    x = operand(a)
    return reductions.mean(x, axis, dtype, keepdims=keepdims, where=reductions.present(x, where))


def _extreme(extreme: Callable[..., Array], pairwise: np.ufunc) -> Callable[..., Array]:
    def skipping(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike = True,
    ) -> Array:
        x = operand(a)
        if x.dtype.kind not in "fc":
            return extreme(x, axis, None, keepdims, initial, where)
        loser = reductions.loser(pairwise, x.dtype)
        found = np.any(reductions.present(x, where), axis, keepdims=keepdims)
        if initial is not None:
            initial = converted(initial, x.dtype)
            found, initial = found | ~np.isnan(initial), _filled(initial, loser)
        return select(found, extreme(_filled(x, loser), axis, None, keepdims, initial, where), x.dtype.type(np.nan))

    return skipping


nanmax = implements(np.nanmax)(_extreme(reductions.max, np.maximum))
nanmin = implements(np.nanmin)(_extreme(reductions.min, np.minimum))


def _position(position: Callable[..., Array], pairwise: np.ufunc) -> Callable[..., Array]:
    def skipping(a: ArrayLike, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Array:
        x = operand(a)
        result = position(_filled(x, reductions.loser(pairwise, x.dtype)), axis, keepdims=keepdims)
        check_that(np.any(~np.isnan(x), axis), "All-NaN slice encountered")
        return result

    return skipping


implements(np.nanargmax)(_position(reductions.argmax, np.maximum))
implements(np.nanargmin)(_position(reductions.argmin, np.minimum))
