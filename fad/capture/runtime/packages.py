"""Calls of a package's Python functions. They run hooked, unless a search shows that they can meet no tracer."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType
from typing import Any

from fad.array.holders import PLACEHOLDERS, PLAIN, TRACED
from fad.capture.analysis.observer import observers
from fad.capture.analysis.search import reached_by, repeats
from fad.capture.runtime import parsing
from fad.capture.runtime.libraries import directly, library_call
from fad.capture.runtime.placeholders import classify_args, promote_if_unaliased, promoting
from fad.core.context import current_trace
from fad.core.numerals import shown
from fad.core.tracing import Tracer

inside_package: ContextVar[bool] = ContextVar("inside_package", default=False)
"""Whether a package's code is running hooked. What it calls is then hooked with no search, unless it `repeats`."""

_FREE_SEARCHES = 16  # for each function and trace, from the user's code
_ALLOWANCE = 0.002  # seconds of searching, before a function's own running time has to pay for more
_SLOWDOWN = 8  # about how many times longer Python code takes with hooks


def _only_bare_placeholders(values: list[Any]) -> bool:
    """Whether the placeholders are arguments themselves, so that the callee can be given their memory."""
    return Tracer in map(type, values) and not classify_args([x for x in values if type(x) is not Tracer])


class PackageCall:
    """Calls a function or a class `f`. `hook(f)` gives its hooked version.

    A `trusted` library, such as SciPy, keeps no state, so it need not be hooked just to have its reads observed.
    """

    __slots__ = ("_allowance", "_constructs", "_hook", "_may_take_long", "_plain", "_searches", "_trusted", "f")

    def __init__(self, f: Any, hook: Callable[[Any], Callable[..., Any]], *, trusted: bool = False) -> None:
        self.f, self._hook, self._trusted = f, hook, trusted
        self._plain = library_call(f, directly)
        self._may_take_long = type(f) is FunctionType and repeats(f.__code__)
        self._constructs = type(f) is not FunctionType or f.__name__ == "__init__"  # it may keep an array, to write to
        self._allowance, self._searches = _ALLOWANCE, (0, 0)

    def selected(self) -> Callable[..., Any]:
        """What to call now. Where nothing is left to decide, that adds no frame between the callee and its caller."""
        if inside_package.get() and not self._trusted and not (self._may_take_long and promoting.get()):
            return self._hook(self.f)
        return self.call

    def _is_search_free(self) -> bool:
        serial = getattr(current_trace.get(), "serial", 0)
        self._searches = serial, self._searches[1] + 1 if self._searches[0] == serial else 1
        return self._searches[1] <= _FREE_SEARCHES and (self._trusted or not inside_package.get())

    def _reach(self, values: list[Any]) -> int:
        """What the call can reach. Once searches have cost more than they can have saved, anything is assumed."""
        if self._is_search_free():
            return reached_by(self.f, values)
        if self._allowance < 0:
            return TRACED
        start = time.perf_counter()
        found = reached_by(self.f, values)
        self._allowance -= time.perf_counter() - start
        return found

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        values = [*args, *kwargs.values()]
        found = self._reach(values)
        takes_memory = (self._may_take_long or self._trusted) and not (self._constructs and inside_package.get())
        is_plain = found == PLAIN or (found == PLACEHOLDERS and takes_memory and _only_bare_placeholders(values))
        del values
        start = time.perf_counter()
        if is_plain and (self._trusted or not observers.get()):
            box = [(parsing.checked(self._plain) if shown.get() else self._plain)(*args, **kwargs)]
            self._allowance += time.perf_counter() - start
            return promote_if_unaliased(box) if inside_package.get() else box[0]  # as a hooked call would allocate it
        tokens = promoting.set(found != PLAIN), inside_package.set(True)
        try:
            return self._hook(self.f)(*args, **kwargs)
        finally:
            promoting.reset(tokens[0])
            inside_package.reset(tokens[1])
            self._allowance += (time.perf_counter() - start) / _SLOWDOWN

    __call__ = call
