"""Reverse mode through `scan`.

The forward pass stacks the residuals of each iteration. A second scan, in the other direction, runs each iteration
again from them and pulls the cotangents back. If the stacks would exceed the memory budget, the loop is checkpointed:
it becomes a loop over chunks of iterations, which saves only the carry at the start of each.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.errors import ArgumentError
from fad.core.interpreter import run_equation
from fad.core.ir import Atom, Equation, Literal, Program, Type, Var, bytes_of, type_of
from fad.core.primitive import Flags, Params
from fad.primitives.control import HigherOrderPrimitive, ScanParams, control_params, scan_p
from fad.primitives.movement import concatenate, reshaped
from fad.primitives.rules import zeros
from fad.primitives.windows import slice_
from fad.transforms.autodiff.tape import Tape
from fad.transforms.control import compensation
from fad.transforms.control.cond import cond
from fad.transforms.control.residuals import Plan, Saved, plan_for_scan
from fad.transforms.control.rules import active_in_loop, vjp_program, where_member
from fad.transforms.control.scan import scan_like
from fad.transforms.masks import instantiate_zeros, merge

Cotangents = Sequence[Array | None]

_DEFAULT_BUDGET = 256  # megabytes


def memory_budget() -> int:
    """The bytes of residuals that one loop may keep before it is checkpointed."""
    setting = os.environ.get("FAD_LOOP_MEMORY", "").strip() or str(_DEFAULT_BUDGET)
    if not setting.isdecimal():
        raise ArgumentError(f"FAD_LOOP_MEMORY must be a whole number of megabytes, but is {setting!r}")
    return int(setting) << 20


def record_scan(args: Sequence[Array], params: ScanParams) -> tuple[list[Array], Any]:
    """The results of a scan, and the residual that `pull_scan` takes."""
    plan, n = plan_for_scan(params), len(params.body.outputs)
    if chunks := _Chunks.within_budget(params, plan):
        out, residual = record_scan(chunks.operands(args), chunks.params)
        return out[: params.n_carry] + list(map(chunks.joined, out[params.n_carry :])), (chunks, residual)
    out = scan_p.apply(args, params._replace(body=plan.recording))
    return out[:n], (plan, out[n:])


def pull_scan(
    g: Cotangents, needs_grad: Flags, residual: Any, args: Sequence[Array], params: ScanParams, totals: Cotangents
) -> Cotangents:
    """The cotangents of a scan's operands. Those of its constants are added to their `totals`."""
    (plan, stacks), n = residual, params.n_carry
    if isinstance(chunks := plan, _Chunks):
        g = [*g[:n], *[None if x is None else chunks.divided(x) for x in g[n:]]]
        flags = (*needs_grad[: len(params.body.inputs)], False)
        found = pull_scan(g, flags, stacks, chunks.operands(args), chunks.params, totals)
        g_consts, g_init, g_xs = params.split(found)
        return g_consts + g_init + [None if x is None else chunks.joined(x) for x in g_xs] + [None] * params.counted
    consts, init, xs = params.split(args)
    active = active_in_loop(params.body, needs_grad[: len(params.body.inputs)], params.carry)[0]
    given = instantiate_zeros(active, [*totals, *g[:n], *[None] * len(xs)], consts + init + xs)
    g_consts, g_final, _ = params.split(given)
    start = compensation.initial(params.body, g_consts, g_final, params.length), g_consts, g_final

    def step(totals: Any, x: Any) -> Any:
        (settled, g_consts, g_carry), (residuals, slices, g_ys) = totals, x
        inputs = [*consts, *map(zeros, init), *slices]
        result = params.split(_pull_saved(plan, inputs, residuals, active, g_carry + g_ys, g_consts))
        return compensation.settle(settled, *result[:2]), result[2]

    (settled, g_consts, g_init), g_xs = scan_like(step, start, (stacks, xs, list(g[n:])), params, args, backwards=True)
    if params.counted:
        ran: Any = np.arange(params.length, dtype=np.int64) < args[-1]
        g_xs = [None if x is None else where_member(ran, x, zeros(x)) for x in g_xs]
    return compensation.finished(settled, g_consts + g_init) + g_xs + [None] * params.counted


def _pull_saved(
    plan: Plan, args: Sequence[Array], residuals: Sequence[Array], needs_grad: Flags, g: Cotangents, totals: Cotangents
) -> list[Array | None]:
    """`vjp_program` for a program whose absent inputs are zeros, given its residuals."""
    n = sum(plan.whole)
    run = functools.partial(_replay, plan, residuals[n:])
    return vjp_program(plan.program, merge(plan.whole, residuals[:n], args), needs_grad, g, totals, run)


def _replay(plan: Plan, residuals: Sequence[Array], tape: Tape, inputs: list[Array]) -> list[Array]:
    """Run a program on the tape, with the saved values in place of those that would come from absent arrays."""
    values, supply = dict(zip(plan.program.inputs, inputs, strict=True)), iter(residuals)

    def read(atoms: Sequence[Atom]) -> list[Array]:
        return [a.value if isinstance(a, Literal) else values[a] for a in atoms]

    for number, equation in enumerate(plan.program.equations):
        saved = plan.saved.get(number)
        if saved is None or not saved.plans:
            run_equation(equation, values)
            if saved is not None:  # the read itself is left as dead code, for a compiler to remove
                values[equation.outputs[0]] = tape.wrap(next(supply), tape.split(read(equation.outputs))[1][0])
            continue
        results = [next(supply) if flag else zeros(v.type) for flag, v in zip(saved.results, equation.outputs)]
        own = [[next(supply) for _ in inner.residuals] for inner in saved.plans]
        if any(tape.split(operands := read(equation.inputs))[1]):
            params = {"equation": equation, "saved": saved, "results": results, "own": own}
            results = tape.process(_replayed, operands, params)
        values.update(zip(equation.outputs, results, strict=True))
    return read(plan.program.outputs)


class _Replayed(HigherOrderPrimitive):
    """An inner loop or branch whose `results` and `own` residuals were saved. Only the tape of `_replay` sees it."""

    def run(self, *args: Any, results: list[Array], **_: Any) -> list[Array]:
        return results

    types = batched = run

    @override
    def record(self, args: Sequence[Array], needs_grad: Flags, params: Params) -> tuple[Any, Any]:
        return params["results"], None

    @override
    def active(self, needs_grad: Flags, params: Params) -> Sequence[bool] | None:
        return params["equation"].primitive.active(needs_grad, params["equation"].params)

    @override
    def adds_to(self, params: Params) -> slice | None:
        return params["equation"].primitive.adds_to(params["equation"].params)

    def vjp(
        self, g: Cotangents, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params, totals: Cotangents
    ) -> Cotangents:
        saved: Saved = params["saved"]
        if isinstance(control := control_params(params["equation"]), ScanParams):
            return pull_scan(g, needs_grad, (saved.plans[0], params["own"][0]), args, control, totals)

        def pull(branch: int, xs: Sequence[Array], own: Any, g: Cotangents, totals: Cotangents) -> Cotangents:
            return _pull_saved(saved.plans[branch], xs, own[branch], needs_grad[1:], g, totals)

        yes, no = functools.partial(pull, 1), functools.partial(pull, 0)
        return [None, *cond(args[0], yes, no, args[1:], params["own"], g, totals)]


_replayed = _Replayed("replayed")


class _Chunks:
    """A scan as a scan over chunks of `size` iterations. Each chunk's count is a further scanned operand."""

    def __init__(self, whole: ScanParams, size: int) -> None:
        self._whole, self._size, self._number = whole, size, -(-whole.length // size)
        inner = whole._replace(length=size, counted=True)
        consts, carry, xs = whole.split(whole.body.input_types)
        rows = [Type((size, *t.shape), t.dtype) for t in xs]
        inputs = tuple(map(Var, [*consts, *carry, *rows, type_of(np.int64(0))]))
        outputs = tuple(map(Var, inner.output_types))
        body = Program(inputs, [Equation(scan_p, inputs, outputs, inner._asdict())], outputs)
        self.params = whole._replace(body=body, length=self._number, counted=False)

    @classmethod
    def within_budget(cls, params: ScanParams, plan: Plan) -> _Chunks | None:
        """Chunks that need less memory, if the whole loop needs more than the budget."""
        budget, each = memory_budget(), plan.nbytes
        if params.length * each <= budget or params.length < 4:
            return None
        carry = sum(map(bytes_of, params.body.inputs[params.carry]))
        # The square root balances the checkpoints against the residuals of one chunk.
        size = min(math.isqrt(params.length * carry // each), budget // 2 // each, params.length // 2)
        chunks = cls(params, max(size, 2))
        return chunks if plan_for_scan(chunks.params).nbytes * chunks._number < params.length * each * 0.75 else None

    def operands(self, args: Sequence[Array]) -> list[Array]:
        consts, init, xs = self._whole.split(args)
        count = args[-1] if self._whole.counted else np.int64(self._whole.length)
        counts = np.minimum(np.maximum(count - self._size * np.arange(self._number, dtype=np.int64), 0), self._size)
        return [*consts, *init, *map(self.divided, xs), counts]

    def divided(self, x: Array) -> Array:
        """A stack of rows as a stack of chunks."""
        if padding := self._number * self._size - x.shape[0]:
            x = concatenate(x, zeros(Type((padding, *x.shape[1:]), x.dtype)), axis=0)
        return reshaped(x, (self._number, self._size, *x.shape[1:]))

    def joined(self, x: Array) -> Array:
        x = reshaped(x, (self._number * self._size, *x.shape[2:]))
        return slice_(x, index=tuple(map(range, (self._whole.length, *x.shape[1:]))))
