"""`scan`: a loop of known length.

Reverse mode keeps only the carry of each iteration. A second scan, in the other direction, recomputes each iteration
and pulls the cotangents back through it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from fad.core import tree
from fad.core.arrays import Array
from fad.core.errors import ArgumentError
from fad.core.interpreter import evaluate
from fad.core.ir import Atom, Program, Type, Var
from fad.core.primitive import Flags
from fad.core.tracing import ARRAY, SCALAR
from fad.core.values import as_result, is_array_like, is_inexact
from fad.primitives.control import ScanParams, scan_p
from fad.primitives.gather import gather
from fad.primitives.movement import moved, reshape, transpose
from fad.primitives.rules import Unmapped, zeros
from fad.primitives.windows import slice_
from fad.primitives.writes import Write
from fad.transforms.arguments import private_value
from fad.transforms.control import bodies, compensation
from fad.transforms.control.bodies import Operands
from fad.transforms.control.carry import SCAN, LoopKind, forbid_random_draws, record_loop, with_slices
from fad.transforms.control.rules import (
    active_in_loop,
    all_mapped,
    jvp_program,
    mapped_outputs,
    mark_unmapped,
    propagate_through_carry,
    vjp_program,
    vmap_program,
)
from fad.transforms.masks import instantiate_zeros, merge, nonzero_mask, select


def _scan_like(step: Callable[..., Any], init: Any, xs: Any, params: ScanParams, *, backwards: bool = False) -> Any:
    """A scan of the same length and direction as `params`, or in the opposite direction if `backwards`."""
    return plain_scan(step, init, xs, length=params.length, reverse=params.reverse != backwards)


def _residuals(params: ScanParams) -> tuple[list[Var], Flags]:
    """What reverse mode saves of each iteration, in place of the whole carry.

    Gives the small reads from far larger arrays of the carry, and which arrays of the carry are needed whole.
    """
    carry = params.body.inputs[params.carry]
    origins: dict[Atom, Var] = {var: var for var in carry}
    whole: set[Var | None] = set()
    reads = []
    for primitive, inputs, outputs, *_ in params.body.equations:
        if (isinstance(primitive, Write) or primitive in (reshape, transpose)) and inputs[0] in origins:
            origins[outputs[0]], inputs = origins[inputs[0]], inputs[1:]
        elif primitive in (gather, slice_) and inputs[0] in origins and 8 * outputs[0].type.size < inputs[0].type.size:
            reads.append(outputs[0])
            inputs = inputs[1:]
        whole.update(origins.get(atom) for atom in inputs)
    return reads, tuple([var in whole for var in carry])


class _ScanRules:
    def run(self, args: Sequence[Array], params: ScanParams) -> list[Array]:
        if params.length > bodies.FEW_STEPS and bodies.gains_from_compiling(params.body):
            return bodies.run_compiled(scan_p, args, params)
        consts, carry, xs = params.split(args)
        ys = [np.empty(t.shape, t.dtype) for t in params.output_types[len(carry) :]]
        for i in params.rows:
            out = evaluate(params.body, consts + carry + [x[i] for x in xs])
            carry = out[: len(carry)]
            for y, value in zip(ys, out[len(carry) :], strict=True):
                y[i] = value
        return carry + ys

    def active(self, needs_grad: Flags, params: ScanParams) -> Flags:
        return active_in_loop(params.body, needs_grad, params.carry)[1]

    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None], params: ScanParams) -> tuple[Any, Any]:
        active_in, active = active_in_loop(params.body, nonzero_mask(tangents), params.carry)
        consts, init, xs = params.split(args)
        d_consts, d_init, d_xs = params.split(instantiate_zeros(active_in, tangents, args))
        n = len(init)

        def step(carry: Any, x: Any) -> Any:
            out, d_out = jvp_program(params.body, consts + carry[0] + x[0], d_consts + carry[1] + x[1], active)
            return (out[:n], d_out[:n]), (out[n:], d_out[n:])

        (final, d_final), (ys, d_ys) = _scan_like(step, (init, d_init), (xs, d_xs), params)
        return final + ys, d_final + d_ys

    def record(self, args: Sequence[Array], needs_grad: Flags, params: ScanParams) -> tuple[Any, Any]:
        consts, init, xs = params.split(args)
        reads, whole = _residuals(params)
        body, n = params.body, len(params.body.outputs)
        with_reads = Program(body.inputs, body.equations, [*body.outputs, *reads])

        def step(carry: Any, x: Any) -> Any:
            out = evaluate(with_reads, consts + carry + x)
            return out[: len(init)], (out[len(init) : n], (select(whole, carry), out[n:]))

        final, (ys, residuals) = _scan_like(step, init, xs, params)
        return final + ys, residuals

    def adds_to(self, params: ScanParams) -> slice:
        return params.consts

    def vjp(
        self,
        g: list[Array | None],
        needs_grad: Flags,
        residuals: Any,
        args: Sequence[Array],
        params: ScanParams,
        totals: Sequence[Array | None],
    ) -> Sequence[Array | None]:
        active = active_in_loop(params.body, needs_grad, params.carry)[0]
        consts, init, xs = params.split(args)
        n, (read, whole) = len(init), _residuals(params)
        g_consts, g_final, _ = params.split(instantiate_zeros(active, [*totals, *g[:n], *[None] * len(xs)], args))
        start = compensation.initial(params.body, g_consts, g_final, params.length), g_consts, g_final

        def step(totals: Any, x: Any) -> Any:
            (settled, g_consts, g_carry), ((carry, reads), slices, g_ys) = totals, x
            inputs = consts + merge(whole, carry, list(map(zeros, init))) + slices
            saved = zip(read, reads, strict=True)
            result = params.split(vjp_program(params.body, inputs, active, g_carry + g_ys, g_consts, saved))
            return compensation.settle(settled, *result[:2]), result[2]

        (settled, g_consts, g_init), g_xs = _scan_like(step, start, (residuals, xs, g[n:]), params, backwards=True)
        return compensation.finished(settled, g_consts + g_init) + g_xs

    def batch(self, size: int, given: Flags, args: Sequence[Array], params: ScanParams) -> Sequence[Array | Unmapped]:
        body, where = params.body, params.carry
        mapped, mapped_out = propagate_through_carry(functools.partial(mapped_outputs, body, size), given, where)
        consts, init, xs = params.split(all_mapped(args, size, given, mapped))
        n = len(init)

        def step(carry: Any, x: Any) -> Any:
            out = vmap_program(body, size, mapped, consts + carry + x, mapped_out)
            return out[:n], out[n:]

        def swapped(values: list[Array], flags: Flags) -> list[Array]:
            return [moved(x, 0, 1) if m else x for x, m in zip(values, flags, strict=True)]

        final, ys = _scan_like(step, init, swapped(xs, mapped[where.stop :]), params)
        return mark_unmapped(final + swapped(ys, mapped_out[n:]), mapped_out)


scan_p.rules = _ScanRules()


def _length(xs: Operands, length: SupportsIndex | None) -> int:
    if xs.skeleton.static or any(not x.shape for x in xs.values):
        raise ArgumentError(
            "scan runs along the first axis of each leaf of xs, so all of them must be arrays. Pass np.array(xs) in "
            "place of a list of numbers, or a number of steps as length="
        )
    lengths = [x.shape[0] for x in xs.values] + ([] if length is None else [operator.index(length)])
    if len(set(lengths)) != 1 or lengths[0] < 0:
        names = [*(f"xs{path}" for path in xs.skeleton.structure.paths()), "length"]
        found = ", ".join(f"{name} gives {n}" for name, n in zip(names, lengths)) or "neither xs nor length is given"
        raise ArgumentError(f"scan needs one number of steps, but {found}")
    return lengths[0]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`. Returns the last carry and the stacked `y`s.

    `f` is traced once, so the carry keeps its structure, shapes and dtypes. Under `jit` this is a native loop.

    >>> fad.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    xs = tree.map(lambda x: private_value(x) if is_array_like(x) else x, xs)
    return plain_scan(forbid_random_draws(f, "scan"), init, xs, length=length, reverse=reverse)


def plain_scan(
    f: Callable[..., Any],
    init: Any,
    xs: Any = None,
    *,
    length: SupportsIndex | None = None,
    reverse: bool = False,
    loop: LoopKind = SCAN,
) -> Any:
    """`scan` for fad's own rules. It skips the search for random generators, which would walk all their programs."""
    scanned = Operands.of(xs, copy=False)  # residuals are large, and no rule writes to them
    length = _length(scanned, length)
    slices = [Type(x.shape[1:], x.dtype) for x in scanned.values]
    kinds = [ARRAY if t.shape else SCALAR for t in slices]
    body, carry = record_loop(f, Operands.of(init), lambda c: with_slices(c, scanned, slices, kinds), loop, emits=True)
    n = len(carry.values)
    params = ScanParams(body.program, length, bool(reverse), len(body.captured), n)
    out = scan_p.apply([*body.captured, *carry.values, *scanned.values], params)
    # No trace has seen a plain floating array, so it needs no copy.
    ys = [y if type(y) is np.ndarray and is_inexact(y) else as_result(y) for y in out[n:]]
    return carry.skeleton.filled(map(as_result, out[:n])), body.result.filled(ys)
