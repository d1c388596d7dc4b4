"""`checkpoint`: reverse mode keeps a function's arguments, and runs it again in place of keeping what it computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fad.capture import hooked
from fad.core.program import Program, Type
from fad.core.staging import evaluate
from fad.core.tracing import Array, running
from fad.primitives.rules import Flags, Params
from fad.transforms.batching import run_batched
from fad.transforms.control import bodies
from fad.transforms.control.bodies import Holder, Operands, kept, marked, present, pulled, pushed
from fad.transforms.tape import spread
from fad.transforms.wrapping import P, R, result_of


class _Barrier(Holder):
    """The identity. A compiler cannot see through it, or it would merge the second run with the first."""

    def run(self, *args: Any) -> list[Any]:
        return list(args)

    types = run

    def active(self, wanted: Flags, params: Params) -> Flags:
        return wanted

    def needs(self, wanted: Flags) -> tuple[Flags, bool]:
        return (False,) * len(wanted), False

    def forward(self, args: Sequence[Array], tangents: Sequence[Array], params: Params) -> tuple[Any, Any]:
        return self(*args), tangents

    def jvp(self, tangents: Sequence[Array], out: Any, args: Sequence[Array], params: Params) -> Any:
        return tangents

    def vjp(self, g: Any, wanted: Flags, out: Any, args: Sequence[Array], params: Params) -> Sequence[Array]:
        return g

    def batched(self, size: int, mapped: Flags, *args: Array) -> Sequence[Any]:
        return marked(self(*args), mapped)


class _Checkpoint(Holder):
    def run(self, *args: Any, inline: Program) -> list[Any]:
        return evaluate(inline, args)

    def types(self, *_: Type, inline: Program) -> list[Type]:
        return inline.output_types

    def active(self, wanted: Flags, params: Params) -> Flags:
        return bodies.active_outputs(params["inline"], wanted)

    def needs(self, wanted: Flags) -> tuple[Flags, bool]:
        return (True,) * len(wanted), False

    def forward(self, args: Sequence[Array], tangents: Sequence[Array], params: Params) -> tuple[Any, Any]:
        active = self.active(present(tangents), params)
        return _apply(lambda xs, ts: pushed(params["inline"], xs, ts, active), args, tangents)

    def vjp(self, g: Any, wanted: Flags, out: Any, args: Sequence[Array], params: Params) -> Sequence[Array]:
        held = _barrier(*args, *kept(present(g), g))  # with the cotangents, so that the second run waits for them
        return pulled(params["inline"], held[: len(args)], wanted, spread(present(g), held[len(args) :]))

    def batched(self, size: int, mapped: Flags, *args: Array, inline: Program) -> Sequence[Any]:
        flags: list[bool] = []

        def run(*xs: Array) -> list[Array]:
            out, flags[:] = run_batched(bodies.runner(inline), size, mapped, xs)
            return out

        return marked(_apply(run, *args), flags)


_barrier, _checkpoint = _Barrier("barrier"), _Checkpoint("checkpoint")


def _apply(f: Callable[..., Any], *args: Any) -> Any:
    given = Operands.of(args)
    body = bodies.record_body(f, given, "checkpoint", examples=True)
    return body.returned(_checkpoint(*body.captured, *given.values, inline=body.program))


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """The same function, whose intermediate values reverse mode computes again instead of keeping them.

    >>> block = fad.checkpoint(lambda x: np.sin(np.sin(x)))
    >>> print(fad.grad(lambda x: block(block(x)))(0.0))
    1.0
    """

    @result_of(checkpoint, f)
    def checkpointed(*args: P.args, **kwargs: P.kwargs) -> Any:
        if running.get() is None:
            return f(*args, **kwargs)
        return _apply(lambda args, kwargs: hooked(f)(*args, **kwargs), args, kwargs)

    return checkpointed
