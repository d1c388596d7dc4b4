"""Calling a function that cannot be traced, such as a C routine, from a program that is compiled or batched."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.capture.runtime.random import NoRandomDraws
from fad.core.arrays import Array
from fad.core.context import current_trace, no_outer_writes_scope, staging_scope
from fad.core.errors import ArgumentError, UnsupportedError
from fad.core.interpreter import evaluate
from fad.core.ir import Type, type_of
from fad.core.primitive import Flags, Params
from fad.core.signature import Skeleton, split_numbers
from fad.core.sites import no_sites
from fad.core.tracing import ARRAY, WEAK, Kind, Tracer, example
from fad.core.values import as_result, as_value, is_traced
from fad.primitives.control import HigherOrderPrimitive
from fad.transforms.control.bodies import Body, Operands, record_body
from fad.transforms.control.scan import plain_scan
from fad.transforms.masks import merge, select


def as_kind(x: Array, kind: Kind) -> Any:
    """A value as the user's function should get it: a copy, and a Python scalar, NumPy scalar or array as before."""
    x = as_result(x)
    if type(x) is Tracer:
        x._kind = kind
        return x
    return x.item() if kind is WEAK else np.asarray(x) if kind is ARRAY else x


def rebuilt(arguments: Operands, values: Sequence[Array]) -> Any:
    """The pytree of `arguments` with other values, each of its original kind."""
    return arguments.skeleton.filled(map(as_kind, values, arguments.kinds))


class _Routine:
    """An untraceable function of a flat list of plain arrays."""

    def __init__(self, f: Callable[..., Any], arguments: Operands, name: str) -> None:
        self.f, self.arguments, self.__name__ = f, arguments._replace(values=[]), name

    def __call__(self, values: Sequence[Array]) -> tuple[list[Array], Skeleton]:
        tokens = [(variable, variable.set(None)) for variable in (staging_scope, current_trace)]
        try:
            out, skeleton = split_numbers(self.f(*rebuilt(self.arguments, values)))
        finally:
            for variable, token in tokens:
                variable.reset(token)
        if is_traced(out):
            raise closure_error(self.__name__)
        return [as_result(as_value(x)) for x in out], skeleton


def closure_error(name: str) -> ArgumentError:
    return ArgumentError(f"{name} closes over a traced value, which its rule cannot cover. Pass it as an argument")


class _Callback(HigherOrderPrimitive):
    def run(self, *args: Array, routine: _Routine, results: tuple[Type, ...]) -> list[Array]:
        out = routine(args)[0]
        if tuple(map(type_of, out)) != results:
            raise ArgumentError(
                f"{routine.__name__} returned {', '.join(str(type_of(x)) for x in out)}, but when it was traced it "
                f"returned {', '.join(map(str, results))}. Its results' types may depend only on its arguments' types"
            )
        return out

    def types(self, *_: Type, routine: _Routine, results: tuple[Type, ...]) -> Sequence[Type]:
        return results

    @override
    def forward(self, args: Sequence[Array], tangents: Sequence[object], params: Params) -> tuple[Any, Any]:
        raise UnsupportedError(
            f"this derivative needs that of {params['routine'].__name__}, which cannot be traced. Wrap the routine "
            "that it calls in a fad.custom_jvp or fad.custom_vjp of its own, or write the rule for the other mode"
        )

    @override
    def record(self, args: Sequence[Array], needs_grad: Flags, params: Params) -> tuple[Any, Any]:
        return self.forward(args, needs_grad, params)

    def batched(self, size: int, mapped: Flags, *args: Array, **params: Any) -> Sequence[Any]:
        # The routine knows nothing of batches, so this is the only batching rule that is a loop.
        return plain_scan(lambda _, xs: (None, self(*merge(mapped, xs, args), **params)), None, select(mapped, args))[1]


callback = _Callback("callback")


def _example(x: Array) -> Array:
    """A plain value of `x`, or ones if it has none. The routine is called on these to learn its result types."""
    value = example(x)
    return np.ones(x.shape, x.dtype)[()] if value is None else value


def record_or_call_back(f: Callable[..., Any], arguments: Operands, name: str) -> Body:
    """The program of `f`, or if it cannot be traced, one that calls it on plain arrays."""
    try:
        with no_sites():
            return record_body(f, arguments, name, examples=True, stores_own=False)
    except Exception:  # a foreign routine may refuse a tracer in any way; a real error recurs on plain arrays
        routine = _Routine(f, arguments, name)
    out, skeleton = routine([_example(x) for x in arguments.values])

    def call(*args: Any) -> Any:
        return skeleton.filled(callback(*split_numbers(args)[0], routine=routine, results=tuple(map(type_of, out))))

    return record_body(call, arguments, name)


def call_rule(f: Callable[..., Any], args: tuple[Any, ...], name: str) -> Any:
    """`f(*args)`, for a rule that may itself call an untraceable routine."""
    arguments, scope = Operands.of(args), staging_scope.get() or no_outer_writes_scope.get()
    with contextlib.nullcontext() if scope is None else NoRandomDraws([f], scope.name, checks_writes=False):
        if not is_traced(arguments.values):
            return f(*rebuilt(arguments, arguments.values))
        body = record_or_call_back(f, arguments, name)
    return body.returned(evaluate(body.program, [*body.captured, *arguments.values]))
