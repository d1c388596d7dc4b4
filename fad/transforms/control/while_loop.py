"""`while_loop`, whose length is not known when tracing, and `fori_loop`.

Reverse mode cannot allocate a carry for each iteration, so it uses recursive checkpointing. It saves the carry at the
half, three quarters, seven eighths and so on of the iterations that remain, and runs forward again from the nearest.
That takes log2(n) carries, and n log2(n) / 2 iterations.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.array.integers import counter_bounds, weak_int
from fad.array.operands import converted
from fad.core import tree
from fad.core.arrays import Array
from fad.core.errors import ArgumentError
from fad.core.interpreter import evaluate
from fad.core.ir import Type, type_of
from fad.core.primitive import Flags
from fad.core.signature import Skeleton
from fad.core.tracing import Tracer, strip_constant
from fad.core.values import as_result, as_value
from fad.primitives.control import WhileParams, while_p
from fad.primitives.rules import Unmapped, zeros
from fad.transforms.autodiff.tape import Tape, pull_back
from fad.transforms.control import bodies, compensation
from fad.transforms.control.bodies import Operands
from fad.transforms.control.carry import FORI_LOOP, WHILE_LOOP, LoopKind, forbid_random_draws, record_loop
from fad.transforms.control.cond import as_predicate, cond
from fad.transforms.control.rules import (
    active_in_loop,
    all_mapped,
    jvp_program,
    mapped_outputs,
    mark_unmapped,
    propagate_through_carry,
    replace_unchosen,
    vjp_program,
    vmap_program,
    where_member,
)
from fad.transforms.control.scan import plain_scan
from fad.transforms.masks import instantiate_zeros, merge, nonzero_mask, select

_CHECKPOINTS = 36  # enough for 2**35 steps; beyond that, IndexError


class _WhileRules:
    def run(self, args: Sequence[Array], params: WhileParams) -> list[Array]:
        consts, carry = params.split(args)
        steps = itertools.count()
        while evaluate(params.test, consts + carry)[0]:
            if next(steps) == bodies.FEW_STEPS and bodies.gains_from_compiling(params.body):
                return bodies.run_compiled(while_p, consts + carry, params)
            carry = evaluate(params.body, consts + carry)
        return carry

    def active(self, needs_grad: Flags, params: WhileParams) -> Flags:
        return active_in_loop(params.body, needs_grad, params.carry)[1]

    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None], params: WhileParams) -> tuple[Any, Any]:
        active_in, active = active_in_loop(params.body, nonzero_mask(tangents), params.carry)
        consts, init = params.split(args)
        d_consts, d_init = params.split(instantiate_zeros(active_in, tangents, args))
        return plain_while(
            lambda carry: evaluate(params.test, consts + carry[0])[0],
            lambda carry: jvp_program(params.body, consts + carry[0], d_consts + carry[1], active),
            (init, d_init),
        )

    def record(self, args: Sequence[Array], needs_grad: Flags, params: WhileParams) -> tuple[Any, Any]:
        consts, init = params.split(args)
        return plain_while(
            lambda carry: evaluate(params.test, consts + carry[0])[0],
            lambda carry: (evaluate(params.body, consts + carry[0]), carry[1] + 1),
            (init, np.int64(0)),
        )

    def adds_to(self, params: WhileParams) -> None:
        return None

    def vjp(
        self,
        g: list[Array | None],
        needs_grad: Flags,
        steps: Array,
        args: Sequence[Array],
        params: WhileParams,
        _: Sequence[Array | None],
    ) -> Sequence[Array | None]:
        body, (consts, init) = params.body, params.split(args)
        if type(known := strip_constant(steps)) is not Tracer:  # outside `jit` the forward pass has found the length

            def as_scan(*variables: Array) -> list[Array]:
                consts, init = params.split(merge(needs_grad, variables, args))
                return plain_scan(lambda carry, _: (evaluate(body, consts + carry), None), init, length=known.item())[0]

            return merge(needs_grad, pull_back(as_scan, select(needs_grad, args), g, Tape("grad")))
        active = active_in_loop(body, needs_grad, params.carry)[0]
        g_consts, g_final = params.split(instantiate_zeros(active, [None] * len(consts) + g, args))
        start = compensation.initial(body, g_consts, g_final, 2**_CHECKPOINTS), g_consts, g_final

        def advance(carry: list[Array]) -> list[Array]:
            return evaluate(body, consts + carry)

        def retreat(totals: Any, carry: list[Array]) -> Any:
            settled, g_consts, g_carry = totals
            g_consts, g_carry = params.split(vjp_program(body, consts + carry, active, g_carry, g_consts))
            return compensation.settle(settled, g_consts, g_carry)

        settled, g_consts, g_init = _retreat_by_bisection(advance, retreat, init, steps, start)
        return compensation.finished(settled, g_consts + g_init)

    def batch(self, size: int, given: Flags, args: Sequence[Array], params: WhileParams) -> Sequence[Array | Unmapped]:
        test, body, where = params.test, params.body, params.carry
        mapped, out = propagate_through_carry(functools.partial(mapped_outputs, body, size), given, where)
        (test_is_mapped,) = mapped_outputs(test, size, mapped)
        if test_is_mapped:
            out = (True,) * len(out)
            mapped = mapped[: where.start] + out
        consts, init = params.split(all_mapped(args, size, given, mapped))

        def goes_on(carry: list[Array]) -> Array:
            return vmap_program(test, size, mapped, consts + carry, (test_is_mapped,))[0]

        def step(carry: Any) -> Any:
            if not test_is_mapped:
                return vmap_program(body, size, mapped, consts + carry, out)
            running = goes_on(carry)
            new = vmap_program(body, size, mapped, replace_unchosen(running, consts + carry, mapped), out)
            return [where_member(running, a, b) for a, b in zip(new, carry, strict=True)]

        return mark_unmapped(plain_while(lambda carry: np.any(goes_on(carry)), step, init) if size else init, out)


def _retreat_by_bisection(
    advance: Callable[[list[Array]], list[Array]],
    retreat: Callable[[Any, list[Array]], Any],
    init: list[Array],
    steps: Array,
    totals: Any,
) -> Any:
    """Fold `retreat(totals, carry)` over the carries of `steps` steps, last first.

    Each iteration either advances the carry, or retreats through the last step that remains and restores the
    checkpoint on `top` of the stack. `mark` is the position at which the next checkpoint is saved.
    """

    def iteration(state: Any) -> Any:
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
    return plain_while(lambda state: state[0] > 0, iteration, (steps, zero, zero, here, checkpoints, totals))[-1]


while_p.rules = _WhileRules()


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
    return plain_while(
        forbid_random_draws(cond_fun, "while_loop"), forbid_random_draws(body_fun, "while_loop"), init_val
    )


def plain_while(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any, loop: LoopKind = WHILE_LOOP
) -> Any:
    """`while_loop` for fad's own rules. Like `plain_scan`, it skips the search for random generators."""
    body, carry = record_loop(body_fun, Operands.of(init_val), _as_only_argument, loop, emits=False)
    test = bodies.record_body(
        lambda value: as_predicate(cond_fun(value), "the condition of while_loop"),
        _as_only_argument(carry),
        "while_loop",
    )
    consts, programs = bodies.sharing_captured(test, body)
    out = while_p.apply([*consts, *carry.values], WhileParams(len(consts), *programs))
    return carry.skeleton.filled(map(as_result, out))


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    """`for i in range(lower, upper): value = body_fun(i, value)`, starting from `init_val`. The bounds may be traced.

    >>> print(fad.fori_loop(1, 5, lambda i, product: product * i, 1.0))
    24.0
    """
    bounds = [strip_constant(as_value(bound)) for bound in (lower, upper)]
    if any(bound.shape or bound.dtype.kind not in "iu" for bound in bounds):
        raise ArgumentError(
            f"the bounds of fori_loop must be integers, not {' and '.join(map(str, map(type_of, bounds)))}"
        )
    start, stop = (converted(bound, np.int64) for bound in bounds)

    def step(carry: Any) -> Any:
        i, value = carry
        counter = weak_int(i, counter_bounds(start, stop))  # a Python int, as `range` gives
        return i + 1, forbid_random_draws(body_fun, "fori_loop")(counter, value)

    if type(start) is Tracer or type(stop) is Tracer:
        return plain_while(lambda carry: carry[0] < stop, step, (start, init_val), FORI_LOOP)[1]
    length = max(stop - start, 0)
    return plain_scan(lambda carry, _: (step(carry), None), (start, init_val), length=length, loop=FORI_LOOP)[0][1]
