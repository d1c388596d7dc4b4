"""Cumulative operations along the last axis, and the linear recurrence that is the derivative of each of them.

The rules never divide by an element, so the derivatives of a cumulative product are right at zeros, at every order, and
take linear time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.primitive import Flags, Params, Primitive
from fad.primitives.elementwise import NO_PARAMS, UFUNCS, chain, scale, where
from fad.primitives.linalg.stacks import stack_batch
from fad.primitives.movement import broadcast_to, concatenate
from fad.primitives.rules import Linear, Nonlinear, unary_linear, zeros
from fad.primitives.summation import is_too_long, widened

EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)


def _cumsum(x: np.ndarray, *, reverse: bool) -> np.ndarray:
    if not reverse:
        return np.add.accumulate(x, -1, x.dtype)
    if is_too_long(x.shape[-1], x.dtype):  # it is a sum of cotangents
        return _cumsum(widened(x), reverse=True).astype(x.dtype)
    out = np.empty(x.shape, x.dtype)
    np.add.accumulate(x[..., ::-1], -1, x.dtype, out[..., ::-1])
    return out


cumsum: Linear = unary_linear(
    "cumsum",
    _cumsum,
    lambda x, reverse: x,
    lambda size, x, reverse: cumsum(x, reverse=reverse),
    lambda g, x, reverse: cumsum(g, reverse=not reverse),
)


def padded(x: Array, value: int, *, at_end: bool = False) -> Array:
    """`x` with `value` added at the start of its last axis, or `at_end`."""
    extra = broadcast_to(x.dtype.type(value), (*x.shape[:-1], 1))
    return concatenate(*((x, extra) if at_end else (extra, x)), axis=len(x.shape) - 1)


def _solve(links: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """Cyclic reduction: the odd elements obey a recurrence of half the length, and the even ones follow from them."""
    out[..., :1] = terms[..., :1]
    if terms.shape[-1] > 1:
        into_odd, into_even = links[..., 0::2], links[..., 1::2]
        double_links = scale.impl(into_odd[..., 1:], into_even[..., : into_odd.shape[-1] - 1])
        _solve(double_links, scale.impl(into_odd, terms[..., :-1:2]) + terms[..., 1::2], out[..., 1::2])
        out[..., 2::2] = scale.impl(into_even, out[..., 1:-1:2]) + terms[..., 2::2]


def _solve_in_closed_form(links: np.ndarray, terms: np.ndarray, out: np.ndarray) -> bool:
    """Solve as `P * cumsum(terms / P)`, where `P` is the cumulative product of `links`.

    Returns False if a link is 0, or a step overflows or underflows.
    """
    if not links.all():
        return False
    try:
        with np.errstate(all="raise"):
            products = np.multiply.accumulate(links, -1)
            out[..., :1] = terms[..., :1]
            np.divide(terms[..., 1:], products, out[..., 1:])
            np.add.accumulate(out, -1, out=out)
            out[..., 1:] *= products
    except FloatingPointError:
        return False
    return bool(np.isfinite(out[..., -1:]).all())


def _recurrence(links: np.ndarray, terms: np.ndarray, *, reverse: bool) -> np.ndarray:
    out = np.empty(terms.shape, terms.dtype)
    arrays = [x[..., ::-1] if reverse else x for x in (links, terms, out)]
    if not _solve_in_closed_form(*arrays):
        with np.errstate(all="ignore"):
            _solve(*arrays)
    return out


class _Recurrence(Primitive):
    """`out[i] = links[i - 1] * out[i - 1] + terms[i]`, or with `reverse`, the transpose of that linear map.

    The products are those of `scale`, in which zero times anything is zero.
    """

    differentiable = True

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (True, False), needs_grad[0]

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        (dlinks, dterms), reverse = tangents, params["reverse"]
        if dlinks is not None:
            carried = padded(chain(dlinks, _sources(out, reverse)), 0, at_end=reverse)
            dterms = carried if dterms is None else dterms + carried
        return self(args[0], dterms, **params)

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        reverse = params["reverse"]
        back = self(args[0], g, reverse=not reverse)
        return chain(_sources(back, not reverse), _sources(out, reverse)) if needs_grad[0] else None, back


def _sources(x: Array, reverse: bool) -> Array:
    """For each link of the recurrence, the element of `x` that it multiplies."""
    return x[..., 1:] if reverse else x[..., :-1]


recurrence: Primitive = _Recurrence(
    "recurrence",
    _recurrence,
    lambda links, terms, reverse: terms,
    lambda size, mapped, *args, **params: stack_batch(recurrence, size, mapped, args, params),
)


def _shared_between_ties(dx: Array, x: Array, out: Array) -> Array:
    """The JVP of a cumulative extreme: the mean tangent of the elements so far that tie for it, as for `max`."""
    winners, unchanged = x == out, out[..., 1:] == out[..., :-1]
    wins = cumsum(winners.astype(np.int64), reverse=False)
    overtaken = accumulate(padded(where(unchanged, np.int64(0), wins[..., :-1]), 0), ufunc=np.maximum)
    total = recurrence(unchanged.astype(x.dtype), where(winners, dx, x.dtype.type(0)), reverse=False)
    return chain(total, 1 / (wins - overtaken))


def _accumulate_jvp(dx: Array, x: Array, out: Array, ufunc: np.ufunc) -> Array:
    """The chain rule on `out[i] = ufunc(out[i - 1], x[i])`."""
    if ufunc in EXTREMES:
        return _shared_between_ties(dx, x, out)
    step, results, operands = UFUNCS[ufunc], out[..., 1:], (out[..., :-1], x[..., 1:])

    def step_jvp(*tangents: Array | None) -> Array:
        tangent = step.jvp(tangents, results, operands, NO_PARAMS) if step.differentiable else None
        return zeros(results) if tangent is None else tangent

    links = step_jvp(broadcast_to(x.dtype.type(1), results.shape), None)
    terms = concatenate(dx[..., :1], step_jvp(None, dx[..., 1:]), axis=len(x.shape) - 1)
    return recurrence(links, terms, reverse=False)


accumulate: Nonlinear = Nonlinear(
    "accumulate",
    lambda x, ufunc: ufunc.accumulate(x, -1, x.dtype),
    lambda x, ufunc: x,
    lambda size, mapped, x, ufunc: accumulate(x, ufunc=ufunc),
    "x",
    _accumulate_jvp,
)
"""`ufunc.accumulate` along an axis that is not empty. On floats the ufunc must be an extreme or have a primitive."""
