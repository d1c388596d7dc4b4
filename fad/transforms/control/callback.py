"""Calling a function that cannot be traced, such as a C routine, from a program that is compiled or batched."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.capture.draws import NoRandomDraws
from fad.core.errors import ArgumentError, UnsupportedError
from fad.core.program import Type, type_of
from fad.core.signature import Skeleton, split_numbers
from fad.core.staging import evaluate
from fad.core.tracing import ARRAY, WEAK, Array, Kind, Tracer, capturing, example, running, sealing
from fad.core.values import as_value, handed_out, is_traced
from fad.primitives.rules import Flags, Params
from fad.transforms.control.bodies import Body, Holder, Operands, kept, record_body
from fad.transforms.control.scan import plain_scan
from fad.transforms.tape import spread


def as_kind(x: Array, kind: Kind) -> Any:
    """A value as the user's function should get it: its own copy, and of the kind that was passed."""
    x = handed_out(x)
    if type(x) is Tracer:
        x.kind = kind
        return x
    return x.item() if kind is WEAK else np.asarray(x) if kind is ARRAY else x


def rebuilt(arguments: Operands, values: Sequence[Array]) -> Any:
    return arguments.skeleton.filled(map(as_kind, values, arguments.kinds))


class _Routine:
    """An untraceable function of a flat list of plain arrays."""

    def __init__(self, f: Callable[..., Any], arguments: Operands, name: str) -> None:
        self.f, self.arguments, self.__name__ = f, arguments._replace(values=[]), name

    def __call__(self, values: Sequence[Any]) -> tuple[list[Any], Skeleton]:
        tokens = [(variable, variable.set(None)) for variable in (capturing, running)]
        try:
            out, skeleton = split_numbers(self.f(*rebuilt(self.arguments, values)))
        finally:
            for variable, token in tokens:
                variable.reset(token)
        if is_traced(out):
            raise closure_error(self.__name__)
        return [handed_out(as_value(x)) for x in out], skeleton


def closure_error(name: str) -> ArgumentError:
    return ArgumentError(f"{name} closes over a traced value, which its rule cannot cover. Pass it as an argument")


class _Callback(Holder):
    def run(self, *args: Any, routine: _Routine, results: tuple[Type, ...]) -> list[Any]:
        out = routine(args)[0]
        if tuple(map(type_of, out)) != results:
            raise ArgumentError(
                f"{routine.__name__} returned {', '.join(str(type_of(x)) for x in out)}, but when it was traced it "
                f"returned {', '.join(map(str, results))}. Its results' types may depend only on its arguments' types"
            )
        return out

    def types(self, *_: Type, routine: _Routine, results: tuple[Type, ...]) -> Sequence[Type]:
        return results

    def forward(self, args: Sequence[Array], tangents: Any, params: Params) -> tuple[Any, Any]:
        raise UnsupportedError(
            f"this derivative needs that of {params['routine'].__name__}, which cannot be traced. Wrap the routine "
            "that it calls in a fad.custom_jvp or fad.custom_vjp of its own, or write the rule for the other mode"
        )

    def record(self, args: Sequence[Array], wanted: Flags, params: Params) -> tuple[Any, Any]:
        return self.forward(args, wanted, params)

    def batched(self, size: int, mapped: Flags, *args: Array, **params: Any) -> Sequence[Any]:
        # The routine knows nothing of batches, so this alone of all rules has to be a loop.
        return plain_scan(lambda _, xs: (None, self(*spread(mapped, xs, args), **params)), None, kept(mapped, args))[1]


callback = _Callback("callback")


def _example(x: Array) -> Any:
    """A plain value that `x` may have, to learn a routine's result types with; ones where none is at hand."""
    value = example(x)
    return np.ones(x.shape, x.dtype)[()] if value is None else value


def record_or_call_back(f: Callable[..., Any], arguments: Operands, name: str) -> Body:
    """The program of `f`, or if it cannot be traced, one that calls it on plain arrays."""
    try:
        return record_body(f, arguments, name, examples=True)
    except Exception:  # a foreign routine may refuse a tracer in any way; a real fault shows again on plain arrays
        routine = _Routine(f, arguments, name)
    out, skeleton = routine([_example(x) for x in arguments.values])

    def call(*args: Any) -> Any:
        return skeleton.filled(callback(*split_numbers(args)[0], routine=routine, results=tuple(map(type_of, out))))

    return record_body(call, arguments, name)


def call_rule(f: Callable[..., Any], args: tuple[Any, ...], name: str) -> Any:
    """`f(*args)`, for a rule that may itself call an untraceable routine."""
    arguments, scope = Operands.of(args), capturing.get() or sealing.get()
    with contextlib.nullcontext() if scope is None else NoRandomDraws([f], scope.name, seals=False):
        if not is_traced(arguments.values):
            return f(*rebuilt(arguments, arguments.values))
        body = record_or_call_back(f, arguments, name)
    return body.returned(evaluate(body.program, [*body.captured, *arguments.values]))
