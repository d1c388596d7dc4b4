"""Running totals along the last axis, and the linear recurrence that is the derivative of every one of them.

The rules never divide by an element, so a running product is right at zeros, at every order, and at linear cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.primitive import Flags, Params, Primitive
from fad.primitives.elementwise import NO_PARAMS, UFUNCS, chain, scale, where
from fad.primitives.linalg.stacks import stack_batch
from fad.primitives.movement import broadcast_to, concatenate
from fad.primitives.rules import Linear, Nonlinear, unary_linear, zeros

EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)


def _cumsum(x: Any, *, reverse: bool) -> Any:
    if not reverse:
        return np.add.accumulate(x, -1, x.dtype)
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
    """`x` with one more element along its last axis."""
    extra = broadcast_to(x.dtype.type(value), (*x.shape[:-1], 1))
    return concatenate(*((x, extra) if at_end else (extra, x)), axis=len(x.shape) - 1)


def _solve(links: Any, terms: Any, out: Any) -> None:
    """Cyclic reduction: the odd elements obey a recurrence of half the length, and the even ones follow from them."""
    out[..., :1] = terms[..., :1]
    if terms.shape[-1] > 1:
        into_odd, into_even = links[..., 0::2], links[..., 1::2]
        double_links = scale.impl(into_odd[..., 1:], into_even[..., : into_odd.shape[-1] - 1])
        _solve(double_links, scale.impl(into_odd, terms[..., :-1:2]) + terms[..., 1::2], out[..., 1::2])
        out[..., 2::2] = scale.impl(into_even, out[..., 1:-1:2]) + terms[..., 2::2]


def _solve_in_closed_form(links: Any, terms: Any, out: Any) -> bool:
    """`P * cumsum(terms / P)`, for the links' running product `P`. It fails unless every step stays in range."""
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


def _recurrence(links: Any, terms: Any, *, reverse: bool) -> Any:
    out = np.empty(terms.shape, terms.dtype)
    arrays = [x[..., ::-1] if reverse else x for x in (links, terms, out)]
    if not _solve_in_closed_form(*arrays):
        with np.errstate(all="ignore"):
            _solve(*arrays)
    return out


class _Recurrence(Primitive):
    """`out[i] = links[i - 1] * out[i - 1] + terms[i]`, or in `reverse`, its transpose. The products are `scale`."""

    differentiable = True

    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (True, False), needs_grad[0]

    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Any:
        (dlinks, dterms), reverse = tangents, params["reverse"]
        if dlinks is not None:
            carried = padded(chain(dlinks, _sources(out, reverse)), 0, at_end=reverse)
            dterms = carried if dterms is None else dterms + carried
        return self(args[0], dterms, **params)

    def vjp(self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params) -> Sequence[Array]:
        reverse = params["reverse"]
        back = self(args[0], g, reverse=not reverse)
        return chain(_sources(back, not reverse), _sources(out, reverse)) if needs_grad[0] else None, back


def _sources(x: Array, reverse: bool) -> Array:
    """The element that each link leads from."""
    return x[..., 1:] if reverse else x[..., :-1]


recurrence: Primitive = _Recurrence(
    "recurrence",
    _recurrence,
    lambda links, terms, reverse: terms,
    lambda size, mapped, *args, **params: stack_batch(recurrence, size, mapped, args, params),
)


def _shared_between_ties(dx: Array, x: Array, out: Array) -> Array:
    """The mean tangent of the elements so far that equal the running extreme, as `max` has it."""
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

    def pushed(*tangents: Array) -> Array:
        tangent = step.jvp(tangents, results, operands, NO_PARAMS) if step.differentiable else None
        return zeros(results) if tangent is None else tangent

    links = pushed(broadcast_to(x.dtype.type(1), results.shape), None)
    terms = concatenate(dx[..., :1], pushed(None, dx[..., 1:]), axis=len(x.shape) - 1)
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
