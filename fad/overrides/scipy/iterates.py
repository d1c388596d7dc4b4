"""What the `callback` of one of SciPy's solvers is given in a traced call.

An implicit derivative says nothing of the iterates on the way to a solution. As plain arrays they would count as
constants, so they are traced values whose derivative is an error in reverse mode, and NaN in forward mode.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fad.array.operands import converted
from fad.capture import hooked
from fad.capture.analysis.observer import observers
from fad.capture.analysis.reachability import reachable_tracers
from fad.capture.runtime.placeholders import TRACED, classify_args
from fad.core.arrays import Array
from fad.core.context import staging_scope
from fad.core.errors import EscapeError, UnsupportedError, warn
from fad.core.primitive import Flags
from fad.core.state import member_scope
from fad.core.tracing import Trace, Tracer
from fad.core.values import as_result
from fad.overrides.scipy.solver_calls import Options, refuse
from fad.solvers.solving import solved
from fad.transforms.custom.rules import Pullback


class _Unknown:
    """The rule of a 0 that depends on the operands of the solver `name` in a way that is not known."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, args: Sequence[Array]) -> list[Array]:
        return solved(self, lambda *_: [np.array(-0.0)], args)  # adding -0.0 changes no number

    def forward(self, args: Sequence[Array], _: Sequence[Array | None]) -> tuple[list[Array], list[Array | None]]:
        return self(args), [np.array(np.nan)]

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        def pullback(g: Sequence[Array | None]) -> list[Array | None]:
            if g[0] is not None:
                raise UnsupportedError(
                    f"the result depends on what {self.__name__} gave its callback, but only the solution has a "
                    "derivative. Use the solution, or fad.stop_gradient to treat an iterate as a constant"
                )
            return [None] * len(args)

        return self(args), pullback


def _traces(x: Any) -> list[Trace]:
    return [x._owner, *_traces(x._inner)] if type(x) is Tracer else []


class _Relay:
    """Calls the user's callback with traced iterates, until it is closed. It has that callback's signature."""

    def __init__(self, callback: Callable[..., Any], zero: Array) -> None:
        self.__wrapped__, self._zero = callback, zero
        self._latest: tuple[Any, Any] = None, None
        self._needs_plain = self._is_closed = False

    def _traced(self, x: Any) -> Any:
        if isinstance(x, dict):  # a report
            (x := copy.copy(x)).update({name: self._traced(field) for name, field in x.items()})
        if not isinstance(x, np.ndarray | np.inexact | float) or (dtype := np.result_type(x)).kind not in "fc":
            return x
        traced = as_result(np.array(x) + converted(self._zero, dtype))
        if x is self._latest[0]:  # a solver that updates one array in place also changes what a callback has kept
            self._latest[1][...] = traced
            return self._latest[1]
        if np.ndim(x):
            self._latest = x, traced
        return traced

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._is_closed:  # fad itself is repeating the solve
            return None
        if not self._needs_plain:
            before = [(trace, trace.escape) for trace in _traces(self._zero)]
            try:
                return hooked(self.__wrapped__)(*map(self._traced, args), **self._traced(kwargs))
            except EscapeError:
                for trace, escape in before:  # any value but an iterate escapes again in the second call
                    trace.escape = escape
                self._needs_plain = True
                warn(
                    "the solver's callback needs plain arrays, so its interrupted call starts again, and the iterates "
                    "count as constants. Apply fad.stop_gradient to them in the callback if that is what you mean"
                )
        return hooked(self.__wrapped__)(*args, **kwargs)

    def close(self) -> None:
        vars(self).update(_is_closed=True, _latest=(None, None), _zero=None)


def _check_deferred(original: Callable[..., Any], callback: Any) -> None:
    """A staged or mapped solve does not call back as part of one run of the function around it."""
    if getattr(staging_scope.get(), "is_speculative", False):
        raise refuse(original, "a callback, in a staged loop or branch", "Leave it out")
    if classify_args(reachable_tracers([callback])) == TRACED:
        raise refuse(original, "a callback that uses traced values", "Leave it out under jit and vmap, and in a scan")
    if not any(observer.is_outer(getattr(callback, "__self__", callback)) for observer in observers.get()):
        warn(
            f"{original.__name__} calls its callback only when the compiled code runs, or for all the members of a "
            "batch in turn, so the rest of the function does not see what one solve changes. Define the callback "
            "outside the function, or leave it out"
        )


@contextlib.contextmanager
def calling_back(original: Callable[..., Any], options: Options, operands: Sequence[Array]) -> Iterator[None]:
    """Around a solve for these operands. It replaces any callback in the `options`."""
    if (callback := options.get("callback")) is None:
        yield
    elif staging_scope.get() is not None or member_scope.get() is not None:
        _check_deferred(original, callback)
        yield
    else:
        options["callback"] = relay = _Relay(callback, _Unknown(original.__name__)(operands)[0])
        with contextlib.closing(relay):
            yield
