"""Calls of a package's Python functions. They run hooked, unless a search shows that they can meet no tracer."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numpy as np

from fad.array.holders import PLACEHOLDERS, PLAIN, TRACED, Search
from fad.capture.analysis.observer import observers
from fad.capture.analysis.search import repeats, through_globals
from fad.capture.runtime import parsing
from fad.capture.runtime.libraries import directly, library_call
from fad.capture.runtime.placeholders import classify_args, promote_if_unaliased, promoting
from fad.core.context import current_trace
from fad.core.numerals import shown
from fad.core.tracing import Tracer

inside_package: ContextVar[bool] = ContextVar("inside_package", default=False)
"""Whether a package's code is running hooked. What it calls is then hooked with no search, unless it `repeats`."""

_FULL_SEARCHES = 16  # for each function and trace; once they have found its globals plain, those are left out
_FIRST_BUDGET, _LEAST_BUDGET = 50_000, 400  # objects
_OBJECTS_PER_SECOND = 4e6
_SCALARS = frozenset({bool, int, float, complex, str, type(None), np.float64})
_SLOWDOWN = 8  # about how many times longer Python code takes with hooks


def _only_bare_placeholders(values: list[Any]) -> bool:
    """Whether the placeholders are arguments themselves, so that the callee can be given their memory."""
    return Tracer in map(type, values) and not classify_args([x for x in values if type(x) is not Tracer])


class PackageCall:
    """Calls a function or a class `f`. `hook(f)` gives its hooked version.

    A `trusted` library, such as SciPy, keeps no state, so it need not be hooked just to have its reads observed.
    """

    def __init__(self, f: Any, hook: Callable[[Any], Callable[..., Any]], *, trusted: bool = False) -> None:
        self.f, self._hook, self._trusted = f, hook, trusted
        self._plain = library_call(f, directly)
        self._may_take_long = type(f) is FunctionType and repeats(f.__code__)
        self._is_closed = type(f) is FunctionType and not f.__closure__
        self._constructs = type(f) is not FunctionType or f.__name__ == "__init__"  # it may keep an array, to write to
        self._budget, self._searches = _FIRST_BUDGET, (0, 0)

    def selected(self) -> Callable[..., Any]:
        """What to call now. Where nothing is left to decide, that adds no frame between the callee and its caller."""
        if inside_package.get() and not self._trusted and not (self._may_take_long and promoting.get()):
            return self._hook(self.f)
        return self.call

    def _reach(self, values: list[Any]) -> tuple[int, bool]:
        """What the call can reach, and whether it can run with no hooks. Too much to search counts as traced."""
        serial = getattr(current_trace.get(), "serial", 0)
        count = self._searches[1] if self._searches[0] == serial else 0
        if count >= _FULL_SEARCHES and self._is_closed and _SCALARS.issuperset(map(type, values)):
            return PLAIN, True
        search = Search()
        if not search.through([*values, self.f], self._budget) or search.found == TRACED:
            return TRACED, False
        takes_memory = (self._may_take_long or self._trusted) and not (self._constructs and inside_package.get())
        is_bare = search.found == PLACEHOLDERS and takes_memory and _only_bare_placeholders(values)
        if search.found == PLACEHOLDERS and not is_bare:
            return PLACEHOLDERS, False
        if count < _FULL_SEARCHES:
            through_globals(search, self.f)
            self._searches = serial, count + (search.found == PLAIN)
        return search.found, search.found == PLAIN or (search.found != TRACED and is_bare)

    def _took(self, seconds: float) -> None:
        """The next search may take about as long as this call did, or would have with no hooks."""
        self._budget = max(_LEAST_BUDGET + int(seconds * _OBJECTS_PER_SECOND), self._budget // 8)

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        found, is_plain = self._reach([*args, *kwargs.values()])
        start = time.perf_counter()
        if is_plain and (self._trusted or not observers.get()):
            box = [(parsing.checked(self._plain) if shown.get() else self._plain)(*args, **kwargs)]
            self._took(time.perf_counter() - start)
            return promote_if_unaliased(box) if inside_package.get() else box[0]  # as a hooked call would allocate it
        tokens = promoting.set(found != PLAIN), inside_package.set(True)
        try:
            return self._hook(self.f)(*args, **kwargs)
        finally:
            promoting.reset(tokens[0])
            inside_package.reset(tokens[1])
            self._took((time.perf_counter() - start) / _SLOWDOWN)

    __call__ = call
