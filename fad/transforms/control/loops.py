"""`while_loop`, whose length is not known when tracing, and `fori_loop`.

Reverse mode cannot set aside a carry for each step. It keeps checkpoints at the half, three quarters, seven eighths
and so on of the steps that remain, and runs forward again from the nearest: log2(n) carries, and n log2(n) / 2 steps.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.core import tree
from fad.core.errors import ArgumentError
from fad.core.program import Program, Type, type_of
from fad.core.signature import Skeleton
from fad.core.staging import evaluate
from fad.core.tracing import WEAK, Array, Tracer, released
from fad.core.values import as_value, handed_out
from fad.numpy.operands import converted
from fad.primitives.rules import Flags, Params, zeros
from fad.transforms.control import bodies
from fad.transforms.control.bodies import Holder, Operands, by_lane, filled, kept, marked, present, pulled, pushed
from fad.transforms.control.carry import record_loop, without_draws
from fad.transforms.control.cond import as_predicate, cond
from fad.transforms.control.scan import plain_scan
from fad.transforms.tape import Tape, pull_back, spread

_CHECKPOINTS = 36  # enough for 2**35 steps; beyond that, IndexError


def _parts(xs: Sequence[Any], params: Params) -> tuple[list[Any], list[Any]]:
    return list(xs[: params["n_consts"]]), list(xs[params["n_consts"] :])


def _carry(params: Params) -> slice:
    return slice(params["n_consts"], len(params["body"].inputs))


class _While(Holder):
    def run(self, *args: Any, **params: Any) -> list[Any]:
        consts, carry = _parts(args, params)
        steps = itertools.count()
        while evaluate(params["test"], consts + carry)[0]:
            if next(steps) == bodies.FEW_STEPS and bodies.gains_from_compiling(params["body"]):
                return self.run_compiled(consts + carry, params)
            carry = evaluate(params["body"], consts + carry)
        return carry

    def types(self, *_: Type, body: Program, **params: Any) -> list[Type]:
        return body.output_types

    def active(self, wanted: Flags, params: Params) -> Flags:
        return bodies.active_in_loop(params["body"], wanted, _carry(params))[1]

    def forward(self, args: Sequence[Array], tangents: Sequence[Array], params: Params) -> tuple[Any, Any]:
        active_in, active = bodies.active_in_loop(params["body"], present(tangents), _carry(params))
        (consts, init), (d_consts, d_init) = _parts(args, params), _parts(filled(active_in, tangents, args), params)
        return plain_while(
            lambda carry: evaluate(params["test"], consts + carry[0])[0],
            lambda carry: pushed(params["body"], consts + carry[0], d_consts + carry[1], active),
            (init, d_init),
        )

    def record(self, args: Sequence[Array], wanted: Flags, params: Params) -> tuple[Any, Any]:
        consts, init = _parts(args, params)
        return plain_while(
            lambda carry: evaluate(params["test"], consts + carry[0])[0],
            lambda carry: (evaluate(params["body"], consts + carry[0]), carry[1] + 1),
            (init, np.int64(0)),
        )

    def vjp(self, g: Any, wanted: Flags, steps: Any, args: Sequence[Array], params: Params) -> Sequence[Array]:
        body, (consts, init) = params["body"], _parts(args, params)
        if type(known := released(steps)) is not Tracer:  # uncompiled, the length is known by now

            def as_scan(*variables: Array) -> list[Array]:
                consts, init = _parts(spread(wanted, variables, args), params)
                return plain_scan(lambda carry, _: (evaluate(body, consts + carry), None), init, length=known)[0]

            return spread(wanted, pull_back(as_scan, kept(wanted, args), g, Tape("grad")))
        active = bodies.active_in_loop(body, wanted, _carry(params))[0]
        totals = _parts(filled(active, [None] * len(consts) + g, args), params)

        def advance(carry: Any) -> Any:
            return evaluate(body, consts + carry)

        def retreat(totals: Any, carry: Any) -> Any:
            return _parts(pulled(body, consts + carry, active, totals[1], totals[0]), params)

        totals = _retreat_by_bisection(advance, retreat, init, steps, totals)
        return totals[0] + totals[1]

    def batched(self, size: int, given: Flags, *args: Array, test: Program, body: Program, **params: Any) -> Any:
        where = _carry({"body": body, **params})
        mapped, out = bodies.around_loop(functools.partial(bodies.mapped_outputs, body, size), given, where)
        (lanes_differ,) = bodies.mapped_outputs(test, size, mapped)
        if lanes_differ:
            out = (True,) * len(out)
            mapped = mapped[: where.start] + out
        consts, init = _parts(bodies.all_mapped(args, size, given, mapped), params)

        def goes_on(carry: Any) -> Array:
            return bodies.batched_as(test, size, mapped, consts + carry, (lanes_differ,))[0]

        def step(carry: Any) -> Any:
            if not lanes_differ:
                return bodies.batched_as(body, size, mapped, consts + carry, out)
            running = goes_on(carry)
            new = bodies.batched_as(body, size, mapped, bodies.only_lanes(running, consts + carry, mapped), out)
            return [by_lane(running, a, b) for a, b in zip(new, carry, strict=True)]

        return marked(plain_while(lambda carry: np.any(goes_on(carry)), step, init) if size else init, out)


def _retreat_by_bisection(advance: Any, retreat: Any, init: list[Array], steps: Array, totals: Any) -> Any:
    """Fold `retreat(totals, carry)` over the carries of `steps` steps, last first. A turn takes one step either way."""

    def turn(state: Any) -> Any:
        remaining, mark, top, (position, carry), (positions, stack), totals = state
        for saved, x in zip([positions, *stack], [position, *carry], strict=True):
            saved[top] = x
        back = position == remaining - 1
        keep = ~back & (position == mark)
        carry, totals = cond(back, lambda c, t: (c, retreat(t, c)), lambda c, t: (advance(c), t), carry, totals)
        top = top + keep - back
        mark = np.where(back, positions[top], np.where(keep, (position + remaining) // 2, mark))
        here = (
            np.where(back, positions[top], position + 1),
            [np.where(back, saved[top], x) for saved, x in zip(stack, carry, strict=True)],
        )
        return remaining - back, mark, top, here, (positions, stack), totals

    zero = np.int64(0)
    here = zero, init
    checkpoints = tree.map(lambda x: zeros(Type((_CHECKPOINTS, *x.shape), x.dtype)), here)
    return plain_while(lambda state: state[0] > 0, turn, (steps, zero, zero, here, checkpoints, totals))[-1]


_while = _While("while")


def _as_only_argument(carry: Operands) -> Operands:
    structure = tree.Structure(tuple, None, (carry.skeleton.structure,))
    return carry._replace(skeleton=Skeleton(structure, carry.skeleton.static))


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """`while cond_fun(value): value = body_fun(value)`, starting from `init_val`, as one traced loop.

    It has derivatives in both modes. Those treat the number of steps as fixed.

    >>> halve = lambda x: fad.while_loop(lambda v: v > 1, lambda v: v / 2, x)
    >>> print(halve(5.0), fad.grad(halve)(5.0))
    0.625 0.125
    """
    return plain_while(without_draws(cond_fun, "while_loop"), without_draws(body_fun, "while_loop"), init_val)


def plain_while(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any, name: str = "while_loop"
) -> Any:
    """`while_loop` for rules, as `plain_scan` is."""
    body, carry = record_loop(body_fun, Operands.of(init_val), _as_only_argument, name, emits=False)
    test = bodies.record_body(
        lambda value: as_predicate(cond_fun(value), "the condition of while_loop"),
        _as_only_argument(carry),
        "while_loop",
    )
    consts, programs = bodies.sharing_captured(test, body)
    out = _while(*consts, *carry.values, n_consts=len(consts), test=programs[0], body=programs[1])
    return carry.skeleton.filled(map(handed_out, out))


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    """`for i in range(lower, upper): value = body_fun(i, value)`, starting from `init_val`. The bounds may be traced.

    >>> print(fad.fori_loop(1, 5, lambda i, product: product * i, 1.0))
    24.0
    """
    bounds = [released(as_value(bound)) for bound in (lower, upper)]
    if any(bound.shape or bound.dtype.kind not in "iu" for bound in bounds):
        raise ArgumentError(
            f"the bounds of fori_loop must be integers, not {' and '.join(map(str, map(type_of, bounds)))}"
        )
    start, stop = (converted(bound, np.int64) for bound in bounds)

    def step(carry: Any) -> Any:
        i, value = carry
        following = i + 1
        i.kind = WEAK  # as from `range`
        return following, without_draws(body_fun, "fori_loop")(i, value)

    if type(start) is Tracer or type(stop) is Tracer:
        return plain_while(lambda carry: carry[0] < stop, step, (start, init_val), "fori_loop")[1]
    length = max(stop - start, 0)
    return plain_scan(lambda carry, _: (step(carry), None), (start, init_val), length=length, name="fori_loop")[0][1]
