"""The close look: a function's noted steps become a program, which is run at the point and at points nearby.

The look is itself a primitive, `inspect`. So under `vmap` it covers the whole batch, under another derivative it covers
the next order, and under `jit` it waits in the program until `compiled` asks for it.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.context import staging_scope
from fad.core.interpreter import evaluate
from fad.core.ir import Program, Type, type_of
from fad.core.primitive import Flags, Params
from fad.core.sites import Site, no_sites, run_at
from fad.core.staging import stage
from fad.core.tracing import Tracer, bind
from fad.primitives.control import HigherOrderPrimitive
from fad.transforms.batching.trace import run_batched
from fad.transforms.special_points.neighbourhood import Neighbourhood, Replay, needed_for
from fad.transforms.special_points.schedule import Finding, Schedule, findings
from fad.transforms.special_points.slopes import wrong_slopes
from fad.transforms.special_points.thin_paths import thin_paths
from fad.transforms.special_points.watch import Step


def _look(replay: Replay, args: Sequence[Array]) -> list[Finding]:
    found: list[Finding] = []
    near = Neighbourhood(replay, args)
    with np.errstate(all="ignore"):
        for search in (thin_paths, wrong_slopes):
            # A point nearby may be outside the function's domain, where a routine of the user's can raise anything.
            with contextlib.suppress(Exception):
                found = found or search(near)
    return found


class _Inspect(HigherOrderPrimitive):
    """`inspect(*args, replay=)` has no results. It is no effect either, so a compiler drops it."""

    def run(self, *args: Array, replay: Replay) -> list[Array]:
        def look() -> None:
            found = contextvars.Context().run(_look, replay, args)  # outside any trace that is running
            collected = findings.get()
            assert collected is not None
            collected += found

        count = 1 if replay.is_close else contextvars.Context().run(Neighbourhood(replay, args).count_close)
        if count and findings.get() is not None:
            look()
        elif count:  # in an uncompiled loop
            replay.schedule.run(count, args, look, is_costly=False)
        return []

    def types(self, *_: Type, replay: Replay) -> list[Type]:
        return []

    def batched(self, size: int, mapped: Flags, *args: Array, replay: Replay) -> list[Array]:
        def each(*xs: Array) -> list[Array]:
            return run_batched(lambda *member: evaluate(replay.program, member), size, mapped, xs)[0]

        with no_sites():
            program = stage(each, [type_of(x) for x in args], "vmap")[0]
        return self(*args, replay=dataclasses.replace(replay, program=program))

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (False,) * len(needs_grad), False

    @override
    def record(self, args: Sequence[Array], needs_grad: Flags, params: Params) -> tuple[Any, Any]:
        replay = params["replay"]
        is_higher = any(needs_grad[len(args) - len(replay.supports) :])
        return self(*args, replay=dataclasses.replace(replay, order=replay.order + is_higher)), []

    @override
    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None], params: Params) -> tuple[Any, Any]:
        return self.record(args, tuple([t is not None for t in tangents]), params)

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Any:
        return []


inspect = _Inspect("inspect")


def _is_key(operand: Any) -> bool:
    return type(operand) not in (Tracer, np.ndarray, weakref.ref) and not isinstance(operand, np.generic)


def inspect_steps(
    steps: Sequence[Step],
    variables: Sequence[tuple[Hashable, Array, Any]],
    guards: Sequence[tuple[Hashable, Any]],
    outputs: Sequence[Hashable | None],
    order: int,
) -> None:
    """Inspect what a watch noted. Whatever depends on a constant that it did not keep is left out."""
    expected: list[Any] = []

    def replayed(*inputs: Array) -> list[Array]:
        known: dict[Hashable, Array | None] = {key: x for (key, _, _), x in zip(variables, inputs, strict=True)}
        for primitive, operands, params, results, site in steps:
            args: list[Any] = [known.get(x) if _is_key(x) else x() if type(x) is weakref.ref else x for x in operands]
            if primitive is inspect or any(x is None for x in args):
                known.update(dict.fromkeys(results))
            else:
                out = bind(primitive, args, params) if site is None else run_at(site, primitive, args, params)
                known.update(zip(results, out if primitive.multiple else [out], strict=True))
        known.pop(None, None)
        branches = {key: (x, value) for key, value in guards if (x := known.get(key)) is not None}
        expected.extend(value for _, value in branches.values())
        return [x for x, _ in branches.values()] + [x for key in outputs if (x := known.get(key)) is not None]

    with no_sites():
        program, captured = stage(replayed, [type_of(x) for _, x, _ in variables], "a replay")
    if program.outputs:
        supports = tuple(support for _, _, support in variables)
        is_close = staging_scope.get() is None
        switches = [e.outputs[0] for e in program.equations if type(e.origin) is Site]  # a solver may repeat one
        needed = Program(program.inputs, needed_for(program, [*program.outputs, *switches]).equations, program.outputs)
        replay = Replay(needed, supports, tuple(expected), order, is_close, Schedule())
        inspect(*captured, *[x for _, x, _ in variables], replay=replay)
