"""`checkpoint`: reverse mode keeps a function's arguments, and runs it again in place of keeping what it computed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from typing_extensions import override

from fad.capture import hooked
from fad.core import tree
from fad.core.arrays import Array
from fad.core.context import current_trace
from fad.core.interpreter import evaluate
from fad.core.ir import Program, Type
from fad.core.primitive import Flags, Params
from fad.core.tracing import Tracer
from fad.core.values import is_traced
from fad.primitives.control import HigherOrderPrimitive
from fad.transforms.batching.trace import run_batched
from fad.transforms.control import bodies
from fad.transforms.control.bodies import Operands
from fad.transforms.control.rules import active_outputs, as_function, jvp_program, mark_unmapped, vjp_program
from fad.transforms.control.state import apply_inline
from fad.transforms.copies import name_of, overlap_error, wants_writes
from fad.transforms.masks import merge, nonzero_mask, nonzeros
from fad.transforms.overlap import find_overlap, is_array
from fad.transforms.wrapping import P, R, result_of


class _Barrier(HigherOrderPrimitive):
    """An optimisation barrier. It is the identity, but stops passes merging the recomputation with the first run."""

    def run(self, *args: Any) -> list[Any]:
        return list(args)

    types = run

    @override
    def active(self, needs_grad: Flags, params: Params) -> Flags:
        return needs_grad

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (False,) * len(needs_grad), False

    @override
    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None], params: Params) -> tuple[Any, Any]:
        return self(*args), tangents

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Any:
        return tangents

    def vjp(self, g: Any, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params) -> Sequence[Array | None]:
        return g

    def batched(self, size: int, mapped: Flags, *args: Array) -> Sequence[Any]:
        return mark_unmapped(self(*args), mapped)


class _Checkpoint(HigherOrderPrimitive):
    def run(self, *args: Array, inline: Program) -> list[Array]:
        return evaluate(inline, args)

    def types(self, *_: Type, inline: Program) -> list[Type]:
        return inline.output_types

    @override
    def active(self, needs_grad: Flags, params: Params) -> Flags:
        return active_outputs(params["inline"], needs_grad)

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (True,) * len(needs_grad), False

    @override
    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None], params: Params) -> tuple[Any, Any]:
        active = self.active(nonzero_mask(tangents), params)
        return _apply(lambda xs, ts: jvp_program(params["inline"], xs, ts, active), args, tangents)

    @override
    def adds_to(self, params: Params) -> slice:
        return slice(None)

    def vjp(
        self, g: Any, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params, totals: list[Array | None]
    ) -> Sequence[Array | None]:
        # The cotangents pass through the barrier too, so that the recomputation cannot be moved ahead of them.
        held = _barrier(*args, *nonzeros(g))
        gs = merge(nonzero_mask(g), held[len(args) :])
        return vjp_program(params["inline"], held[: len(args)], needs_grad, gs, totals)

    def batched(self, size: int, mapped: Flags, *args: Array, inline: Program) -> Sequence[Any]:
        flags: list[bool] = []

        def run(*xs: Array) -> list[Array]:
            out, flags[:] = run_batched(as_function(inline), size, mapped, xs)
            return out

        return mark_unmapped(_apply(run, *args), flags)


_barrier, _checkpoint = _Barrier("barrier"), _Checkpoint("checkpoint")


def _apply(f: Callable[..., Any], *args: Any) -> Any:
    """Record `f`, and apply it to `args` as one `checkpoint` equation."""
    given = Operands.of(args)
    body = bodies.record_body(f, given, "checkpoint", examples=True)
    return body.returned(apply_inline(_checkpoint, [*body.captured, *given.values], body.program))


def _with_writes(
    f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, list[Array | None]]:
    """The result of `f`, and for each leaf of the arguments its new value, or `None` if `f` did not write to it."""
    before = [(x, x._tag if type(x) is Tracer else None) for x in tree.leaves((args, kwargs))]
    out = hooked(f)(*args, **kwargs)
    return out, [None if tag is None or x._tag is tag else x for x, tag in before]


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """The same function, whose intermediate values reverse mode computes again instead of keeping them.

    It may write to traced arrays among its arguments, but a change to a list or a dict does not reach the caller.

    >>> block = fad.checkpoint(lambda x: np.sin(np.sin(x)))
    >>> print(fad.grad(lambda x: block(block(x)))(0.0))
    1.0
    """

    @result_of(checkpoint, f)
    def checkpointed(*args: P.args, **kwargs: P.kwargs) -> Any:
        if current_trace.get() is None:
            return f(*args, **kwargs)
        out, written = _apply(functools.partial(_with_writes, f), args, kwargs)
        leaves = tree.leaves((args, kwargs))
        positions = [i for i, new in enumerate(written) if new is not None and is_array(leaves[i])]
        if pair := find_overlap(leaves, positions):
            raise overlap_error(f, "checkpoint", *[name_of(f, (args, kwargs), i) for i in pair])
        for i in positions:
            if is_traced(leaves[i]) or wants_writes(f):  # the caller's plain arrays are written to only on request
                leaves[i][...] = written[i]
        return out

    return checkpointed
