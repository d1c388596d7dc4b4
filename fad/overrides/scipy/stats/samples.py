"""Statistics of samples."""

from __future__ import annotations

import numpy as np
from scipy import stats

from fad.array.operands import inexact
from fad.core.arrays import Array, ArrayLike
from fad.overrides.scipy.arguments import Axes
from fad.overrides.scipy.signatures import implements_by_name
from fad.overrides.scipy.special.common import sc


@implements_by_name(stats.entropy, refused="nan_policy")
def entropy(
    pk: ArrayLike, qk: ArrayLike | None = None, base: ArrayLike | None = None, axis: Axes = 0, *, keepdims: bool = False
) -> Array:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    given = [inexact(pk)] if qk is None else np.broadcast_arrays(inexact(pk), inexact(qk))
    normalised = [x / np.sum(x, axis, keepdims=True) for x in given]
    nats = np.sum(sc.entr(*normalised) if qk is None else sc.rel_entr(*normalised), axis, keepdims=keepdims)
    return nats if base is None else nats / np.log(base).astype(nats.dtype)


@implements_by_name(stats.zscore, refused="nan_policy")
def zscore(a: ArrayLike, axis: Axes = 0, ddof: int = 0) -> Array:
    a = inexact(a)
    return (a - np.mean(a, axis, keepdims=True)) / np.std(a, axis, ddof=ddof, keepdims=True)
