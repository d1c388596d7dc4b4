"""Reductions other than `sum`. They drop the sorted `axes`, and keep the dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Type, type_of
from fad.core.primitive import Flags, Params, Primitive, Rule
from fad.core.tracing import Tracer, is_observed
from fad.primitives.cumulative import accumulate, padded
from fad.primitives.elementwise import chain, chain_with
from fad.primitives.gather import gather
from fad.primitives.movement import (
    Shape,
    broadcast_to,
    kept_shape,
    permuted,
    reduced_type,
    reshaped,
    roll,
    shifted,
    sum_,
)
from fad.primitives.rules import Deferred
from fad.primitives.scaling import LARGE

_FEW_FACTORS = 4


class Reduction(Primitive):
    """A reduction by a ufunc. Without `partial` it has no derivative.

    `partial(x, out, axes)` is the derivative of each result with respect to each of its elements. It gets `out` with
    the reduced axes kept, at length 1.
    """

    def __init__(self, name: str, ufunc: np.ufunc, partial: Rule | None = None) -> None:
        super().__init__(
            name,
            lambda x, axes: ufunc.reduce(x, axes, x.dtype),
            reduced_type,
            lambda size, mapped, x, axes: self(x, axes=shifted(axes)),
        )
        self.partial, self.differentiable = partial, partial is not None

    def _partials(self, x: Array, out: Array, axes: Shape) -> Array:
        assert self.partial is not None
        return self.partial(x, reshaped(out, kept_shape(x.shape, axes)), axes)

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        assert tangents[0] is not None
        return sum_(chain(tangents[0], self._partials(args[0], out, params["axes"])), **params)

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | Deferred | None]:
        (x,), axes = args, params["axes"]
        g = broadcast_to(reshaped(g, kept_shape(x.shape, axes)), x.shape)
        return (chain_with(g, lambda: self._partials(x, out, axes), x.shape),)


def _shared_between_ties(x: Array, out: Array, axes: Shape) -> Array:
    winners = (x == out).astype(x.dtype)
    winners *= 1 / reshaped(sum_(winners, axes=axes), out.shape)
    return winners


class _Extreme(Reduction):
    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | Deferred | None]:
        """For a large array with no ties, the cotangent is sparse: that of a `gather` of the extreme elements."""
        (x,), kept = args, kept_shape(args[0].shape, params["axes"])
        if type(x) is np.ndarray and x.size > LARGE and type(g) is not Tracer and not is_observed():
            winners = np.flatnonzero(x == out.reshape(kept))
            if winners.size == out.size and not np.isnan(out).any():
                places = np.unravel_index(winners, x.shape)
                shares = np.broadcast_to(g.reshape(kept), x.shape)[places]
                return gather.transpose(shares, needs_grad, type_of(x), *places, axes=tuple(range(x.ndim)))[:1]
        return super().vjp(g, needs_grad, out, args, params)


def merged_last(x: Array, axes: Shape) -> Array:
    """`x` with the given axes merged into one, which comes last."""
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = (*[x.shape[axis] for axis in others], math.prod(x.shape[axis] for axis in axes))
    return reshaped(permuted(x, [*others, *axes]), shape)


def _product_of_others(x: Array, out: Array, axes: Shape) -> Array:
    """For each element, the product of those before it times the product of those after it.

    `out / x` would fail at a zero, and when `out` underflows.
    """
    rows = merged_last(x, axes)
    if not (n := rows.shape[-1]):
        return x
    if 1 < n <= _FEW_FACTORS:  # elementwise steps, which a back end can fuse
        others = functools.reduce(chain, [roll(rows, shift=k, axis=len(rows.shape) - 1) for k in range(1, n)])
    else:
        before, after = (accumulate(padded(r[..., :-1], 1), ufunc=np.multiply) for r in (rows, rows[..., ::-1]))
        others = chain(before, after[..., ::-1])
    order = [*[axis for axis in range(len(x.shape)) if axis not in axes], *axes]
    others = reshaped(others, tuple([x.shape[axis] for axis in order]))
    return permuted(others, sorted(range(len(order)), key=order.__getitem__))


prod = Reduction("prod", np.multiply, _product_of_others)
max_ = _Extreme("max", np.maximum, _shared_between_ties)
min_ = _Extreme("min", np.minimum, _shared_between_ties)
any_ = Reduction("any", np.logical_or)
all_ = Reduction("all", np.logical_and)


def _position_of(name: str) -> Primitive:
    primitive: Primitive = Primitive(
        name,
        lambda x, axis: getattr(x, name)(axis).astype(np.int64),
        lambda x, axis: Type(reduced_type(x, axes=(axis,)).shape, np.dtype(np.int64)),
        lambda size, mapped, x, axis: primitive(x, axis=axis + 1),
    )
    return primitive


argmax, argmin = _position_of("argmax"), _position_of("argmin")
