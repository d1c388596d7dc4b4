"""`while_loop`, whose length is not known when tracing, and `fori_loop`.

Reverse mode counts the iterations, and then treats the loop as a scan. If no bound on the count is small enough to
reserve residuals for, it works in chunks of iterations, with recursive checkpointing. It saves the carry at the half,
three quarters, seven eighths and so on of the chunks that remain, and runs forward again from the nearest. For n
chunks, that takes log2(n) carries and log2(n) / 2 more passes.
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
from fad.core.context import no_outer_writes_scope
from fad.core.errors import ArgumentError
from fad.core.interpreter import evaluate
from fad.core.ir import bytes_of, type_of
from fad.core.primitive import Flags
from fad.core.signature import Skeleton
from fad.core.tracing import Tracer, strip_constant
from fad.core.values import as_result, as_value
from fad.primitives.control import ScanParams, WhileParams, scan_p, while_p
from fad.primitives.rules import Unmapped, zeros
from fad.transforms.control import bodies, compensation
from fad.transforms.control.bodies import Operands
from fad.transforms.control.carry import FORI_LOOP, WHILE_LOOP, LoopKind, forbid_random_draws, record_loop
from fad.transforms.control.cond import as_predicate, cond
from fad.transforms.control.residuals import plan_for_scan
from fad.transforms.control.rules import (
    active_in_loop,
    all_mapped,
    jvp_program,
    mapped_outputs,
    mark_unmapped,
    propagate_through_carry,
    replace_unchosen,
    vmap_program,
    where_member,
)
from fad.transforms.control.scan import plain_scan
from fad.transforms.control.scan_reverse import memory_budget, pull_scan, record_scan
from fad.transforms.masks import instantiate_zeros, nonzero_mask

_MOST_ITERATIONS = 2**40  # beyond that, reverse mode may raise IndexError
_NESTED_CHUNK, _LARGEST_CHUNK = 64, 1 << 16  # iterations


def _chunk_size(loop: ScanParams) -> int:
    """How many iterations to reserve residuals for. Under `vmap` or in another loop, that memory may be multiplied."""
    each = max(plan_for_scan(loop).nbytes, 1)
    carry = sum(map(bytes_of, loop.body.outputs))
    wanted = _LARGEST_CHUNK if no_outer_writes_scope.get() is None else max(_NESTED_CHUNK, 8 * carry // each)
    return max(min(wanted, memory_budget() // 2 // each), 1)


def _pull_scan(
    params: ScanParams, args: Sequence[Array], needs_grad: Flags, g: list[Array | None], totals: Sequence[Array | None]
) -> Sequence[Array | None]:
    return pull_scan(g, needs_grad, record_scan(args, params)[1], args, params, totals)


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
            limit=params.limit,
        )

    def record(self, args: Sequence[Array], needs_grad: Flags, params: WhileParams) -> tuple[Any, Any]:
        consts, init = params.split(args)
        return plain_while(
            lambda carry: evaluate(params.test, consts + carry[0])[0],
            lambda carry: (evaluate(params.body, consts + carry[0]), carry[1] + 1),
            (init, np.int64(0)),
            limit=params.limit,
        )

    def adds_to(self, params: WhileParams) -> slice:
        return params.consts

    def vjp(
        self,
        g: list[Array | None],
        needs_grad: Flags,
        steps: Array,
        args: Sequence[Array],
        params: WhileParams,
        totals: Sequence[Array | None],
    ) -> Sequence[Array | None]:
        consts, init = params.split(args)
        loop = ScanParams(bodies.without_sites(params.body), 1, False, len(consts), len(init))
        if type(known := strip_constant(steps)) is not Tracer:  # outside `jit` the forward pass has found the length
            return _pull_scan(loop._replace(length=known.item()), args, needs_grad, g, totals)
        size = _chunk_size(loop)
        chunk = loop._replace(length=min(size, params.limit or size), counted=True)
        if params.limit is not None and params.limit <= size:
            return _pull_scan(chunk, [*args, steps], (*needs_grad, False), g, totals)[:-1]
        active = active_in_loop(params.body, needs_grad, params.carry)[0]
        g_consts, g_final = params.split(instantiate_zeros(active, [*totals, *g], args))
        start = compensation.initial(params.body, g_consts, g_final, _MOST_ITERATIONS), g_consts, g_final

        def operands(carry: list[Array], number: Array) -> list[Array]:
            return [*consts, *carry, np.minimum(steps - number * size, size)]

        def advance(carry: list[Array], number: Array) -> list[Array]:
            return scan_p.apply(operands(carry, number), chunk)

        def retreat(totals: Any, carry: list[Array], number: Array) -> Any:
            settled, g_consts, g_carry = totals
            found = _pull_scan(chunk, operands(carry, number), (*active, False), g_carry, g_consts)[:-1]
            return compensation.settle(settled, *params.split(instantiate_zeros(active, found, args)))

        depth = ((params.limit or _MOST_ITERATIONS) // size).bit_length() + 2
        n_chunks = (steps + (size - 1)) // size
        settled, g_consts, g_init = _retreat_by_bisection(advance, retreat, init, n_chunks, start, depth)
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

        final = plain_while(lambda carry: np.any(goes_on(carry)), step, init, limit=params.limit) if size else init
        return mark_unmapped(final, out)


def _retreat_by_bisection(
    advance: Callable[[list[Array], Array], list[Array]],
    retreat: Callable[[Any, list[Array], Array], Any],
    init: list[Array],
    steps: Array,
    totals: Any,
    depth: int,
) -> Any:
    """Fold `retreat(totals, carry, step)` over the carries of `steps` steps, last first, with `depth` checkpoints.

    Each iteration either advances the carry, or retreats through the last step that remains and restores the
    checkpoint on `top` of the stack. `mark` is the position at which the next checkpoint is saved.
    """

    def iteration(state: Any) -> Any:
        remaining, mark, top, (position, carry), (positions, stack), totals = state
        for saved, x in zip([positions, *stack], [position, *carry], strict=True):
            saved[top] = x
        back = position == remaining - 1
        keep = ~back & (position == mark)
        carry, totals = cond(
            back, lambda c, t: (c, retreat(t, c, position)), lambda c, t: (advance(c, position), t), carry, totals
        )
        top = top + keep - back
        mark = np.where(back, positions[top], np.where(keep, (position + remaining) // 2, mark))
        here = (
            np.where(back, positions[top], position + 1),
            [np.where(back, saved[top], x) for saved, x in zip(stack, carry, strict=True)],
        )
        return remaining - back, mark, top, here, (positions, stack), totals

    zero = np.int64(0)
    here = zero, init
    # A scan of no iterations gives memory that has not been touched, and so costs nothing until it is used.
    checkpoints = plain_scan(lambda *_: (None, tree.map(zeros, here)), None, length=depth, count=zero)[1]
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
    cond_fun: Callable[[Any], Any],
    body_fun: Callable[[Any], Any],
    init_val: Any,
    loop: LoopKind = WHILE_LOOP,
    limit: int | None = None,
) -> Any:
    """`while_loop` for fad's own rules. Like `plain_scan`, it skips the search for random generators."""
    body, carry = record_loop(body_fun, Operands.of(init_val), _as_only_argument, loop, emits=False)
    test = bodies.record_body(
        lambda value: as_predicate(cond_fun(value), "the condition of while_loop"),
        _as_only_argument(carry),
        "while_loop",
    )
    consts, programs = bodies.sharing_captured(test, body)
    out = while_p.apply([*consts, *carry.values], WhileParams(len(consts), programs[0], programs[1], limit))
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
