"""The rules of `scan`. Each is a scan of the transformed body; reverse mode is in `scan_reverse`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.interpreter import evaluate
from fad.core.primitive import Flags
from fad.primitives.control import ScanParams, scan_p
from fad.primitives.movement import moved
from fad.primitives.rules import Unmapped
from fad.transforms.control import bodies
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
from fad.transforms.control.scan import plain_scan, scan_like
from fad.transforms.control.scan_reverse import pull_scan, record_scan
from fad.transforms.masks import instantiate_zeros, nonzero_mask


class _ScanRules:
    def run(self, args: Sequence[Array], params: ScanParams) -> list[Array]:
        rows = range(args[-1].item())[:: params.rows.step] if params.counted else params.rows
        if len(rows) > bodies.FEW_STEPS and bodies.gains_from_compiling(params.body):
            return bodies.run_compiled(scan_p, args, params)
        consts, carry, xs = params.split(args)
        ys = [np.zeros(t.shape, t.dtype) for t in params.output_types[len(carry) :]]
        for i in rows:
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

        (final, d_final), (ys, d_ys) = scan_like(step, (init, d_init), (xs, d_xs), params, args)
        return final + ys, d_final + d_ys

    def record(self, args: Sequence[Array], needs_grad: Flags, params: ScanParams) -> tuple[Any, Any]:
        return record_scan(args, params)

    def adds_to(self, params: ScanParams) -> slice:
        return params.consts

    vjp = staticmethod(pull_scan)

    def batch(self, size: int, given: Flags, args: Sequence[Array], params: ScanParams) -> Sequence[Array | Unmapped]:
        body, where, n, count = params.body, params.carry, params.n_carry, params.count_in(args)
        counts = count if params.count_in(given) else None
        given, args = given[: len(body.inputs)], args[: len(body.inputs)]
        mapped, mapped_out = propagate_through_carry(functools.partial(mapped_outputs, body, size), given, where)
        if counts is not None:  # the batch runs as long as its longest member, and the others keep their carry
            mapped, mapped_out = (*mapped[: where.start], *[True] * n, *mapped[where.stop :]), (True,) * len(mapped_out)
            count = np.max(counts, initial=0)
        consts, init, xs = params.split(all_mapped(args, size, given, mapped))

        def step(carry: Any, x: Any) -> Any:
            if counts is None:
                out = vmap_program(body, size, mapped, consts + carry + x[0], mapped_out)
                return out[:n], out[n:]
            running = x[1] < counts
            out = vmap_program(body, size, mapped, replace_unchosen(running, consts + carry + x[0], mapped), mapped_out)
            return [where_member(running, a, b) for a, b in zip(out[:n], carry, strict=True)], out[n:]

        def swapped(values: list[Array], flags: Flags) -> list[Array]:
            return [moved(x, 0, 1) if m else x for x, m in zip(values, flags, strict=True)]

        rows = swapped(xs, mapped[where.stop :]), None if counts is None else np.arange(params.length, dtype=np.int64)
        final, ys = plain_scan(step, init, rows, length=params.length, reverse=params.reverse, count=count)
        return mark_unmapped(final + swapped(ys, mapped_out[n:]), mapped_out)


scan_p.rules = _ScanRules()
