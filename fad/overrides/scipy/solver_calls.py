"""Helpers for the overrides of SciPy's solvers: detecting that a call is traced, and running SciPy from a program."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from types import ModuleType
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult
from typing_extensions import override

from fad.capture import hooked
from fad.capture.runtime.libraries import library_call
from fad.capture.runtime.placeholders import TRACED, classify_args, unwrapped
from fad.core.arrays import Array
from fad.core.context import current_trace, staging_scope
from fad.core.errors import UnsupportedError
from fad.core.ir import Type
from fad.core.overrides import implements
from fad.core.primitive import Primitive
from fad.core.tracing import Trace, strip_constant
from fad.overrides.scipy.arguments import by_name
from fad.solvers.host import Host as Host  # pickles name this module
from fad.solvers.host import on_host as on_host

COUNT = Type((), np.dtype(np.int64))
CONVERGED = "The solution converged."
_MONITORED = ("events", "bounds", "constraints", "bc")  # the arguments, besides the first, that may hide a tracer

Options = dict[str, Any]
Solve = Callable[[Any, Callable[..., Any], Options], Any]
"""`solve(original, function, options)` makes a traced call, given all the other arguments by name."""


class _Traced(BaseException):
    """Aborts a plain call of a SciPy solver, because an argument is traced or its callback has used a tracer."""


class _TracerDetector(Trace):
    """Raises `_Traced` when a callback that SciPy calls operates on a tracer.

    Checking the callback's result is not enough, since a tracer may only have decided a branch: `if t < traced`.
    """

    carries_values = True

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
        if classify_args(args) == TRACED:
            raise _Traced
        return primitive.recorded_as.impl(*map(strip_constant, args), **params)

    def monitored(self, f: Any) -> Any:
        """Wrap a callback, a constraint or a list of them to run under this trace. A signature and attributes stay."""
        if isinstance(f, list | tuple):
            return list(map(self.monitored, f))
        if isinstance(f, dict):
            return f | {"fun": self.monitored(f["fun"])} if "fun" in f else f
        if hasattr(f, "keep_feasible"):  # bounds or a constraint
            if classify_args([vars(f)]) == TRACED:
                raise _Traced
            f = copy.copy(f)
            vars(f).update(_plain(self.monitored(vars(f))))
            return f
        if not callable(f):
            return f
        wrapper = functools.partial(self._call, f)
        vars(wrapper).update({key: getattr(f, key) for key in ("terminal", "direction") if hasattr(f, key)})
        vars(wrapper)["__wrapped__"] = f
        return wrapper

    def _call(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        token = staging_scope.set(self)
        try:
            out = hooked(f)(*args, **kwargs)
        finally:
            staging_scope.reset(token)
        if classify_args([out]) == TRACED:
            raise _Traced
        return _plain(out)


def _plain(x: Any) -> Any:
    return unwrapped(x, lambda placeholder: strip_constant(placeholder).copy())


def _repeatable(x: Any) -> Any:
    """A generator of constraints, say, as a list, since a call may have to start again."""
    return list(x) if isinstance(x, Iterator | ValuesView) else x


def implements_solver(*originals: Any) -> Callable[[Solve], Solve]:
    """Register the override of solvers whose first argument is a callback.

    SciPy is called directly at first. If a tracer turns up, that call is aborted and the override starts again.
    """

    def enter(original: Callable[..., Any], solve: Solve) -> None:
        signature = inspect.signature(original)
        first = next(iter(signature.parameters))

        def call(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = tuple(map(_repeatable, args)), {key: _repeatable(x) for key, x in kwargs.items()}
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError:
                return original(*args, **kwargs)  # so that SciPy raises its own error
            detector = _TracerDetector(original.__name__)
            try:
                for name in bound.arguments.keys() & {first, *_MONITORED} if current_trace.get() is not None else ():
                    bound.arguments[name] = detector.monitored(bound.arguments[name])
                return library_call(original, _give_up)(*bound.args, **bound.kwargs)
            except _Traced:
                pass
            finally:
                detector.ended = True
            options = by_name(signature, args, kwargs)
            return solve(original, options.pop(first), options)

        implements(original, aliases=True, always=True)(call)

    def register(solve: Solve) -> Solve:
        for original in originals:
            enter(original, solve)
        return solve

    return register


def _give_up(*_: Any) -> None:
    raise _Traced


def refuse(original: Callable[..., Any], what: str, remedy: str) -> UnsupportedError:
    """The error for a traced call of the solver `original` that uses `what`."""
    return UnsupportedError(f"{original.__name__} cannot be differentiated or compiled with {what}. {remedy}")


def refuse_solvers(library: ModuleType, names: str, remedy: str) -> None:
    """Make traced calls of these solvers an error.

    Tracing through a solver's steps would be wrong: some only compare values, which gives a derivative of 0.
    """

    @implements_solver(*[getattr(library, name) for name in names.split()])
    def refused(original: Callable[..., Any], *_: Any) -> None:
        raise refuse(original, "a traced value", remedy)


def settled(original: Callable[..., Any], options: Options) -> Options:
    """Copy the remaining options for a program to keep, safe from later changes. A traced option is refused."""
    for name, x in options.items():
        if classify_args([x]) == TRACED:
            raise refuse(original, f"a traced value for {name}", "Pass a plain one, or a static argument of jit")
    return {name: x if callable(x) else copy.copy(_plain(x)) for name, x in options.items()}


def extra_arguments(options: Options) -> tuple[Any, ...]:
    """Take `args` out of the options. SciPy accepts a single argument that is not in a tuple."""
    args = options.pop("args")
    return args if isinstance(args, tuple) else (args,)


def counts(result: Mapping[str, Any], names: Sequence[str]) -> list[int]:
    """These fields of a solver's result, with 0 for any that the method does not report."""
    return [result.get(name, 0) for name in names]


class LazyResult(OptimizeResult):
    """A result in which the `deferred` fields are computed when they are first read, since they are costly."""

    _deferred: Mapping[str, Callable[[], Any]] = {}

    def __init__(self, fields: Options, **deferred: Callable[[], Any]) -> None:
        super().__init__(fields)
        object.__setattr__(self, "_deferred", deferred)  # an ordinary attribute would become a field

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self._deferred[name]())

    @override
    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._deferred

    @override
    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._deferred else super().get(name, default)
