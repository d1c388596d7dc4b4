"""List comprehensions, and generators that a known function consumes. The rewrite makes each a loop over a function."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fad.capture.runtime import hooks
from fad.transforms.regions.blocks import BREAK
from fad.transforms.regions.calls import append, of_padded, resolve, takes_padded
from fad.transforms.regions.loops import Facts, For
from fad.transforms.regions.stager import speculating

Elements = Callable[["Consumer"], Any]
"""Calls its argument with each element."""

_add, _multiply = hooks.add, hooks.mul  # type: ignore[attr-defined]
_OF_GENERATORS = (sum, math.prod, any, all, min, max, math.fsum, list, tuple, sorted)


def fresh(x: Any) -> Any:
    """The hook on a new container."""
    if (stager := speculating()) is not None:
        stager.created(x)
    return x


class Consumer:
    """Is called with each element of a comprehension."""

    can_stop = False
    """Whether it may need no more elements, and then returns a true value."""

    def __call__(self, x: Any) -> Any:
        raise NotImplementedError

    def loop(self, items: Any, depth: int, site: Any) -> For:
        """The loop for one `for` of the comprehension. The outermost is asked for first."""
        return For(items, depth, None, Facts(has_exit=self.can_stop), site)


def each(consumer: Consumer, items: Any, depth: int, body: Callable[[Any], list[Any]]) -> Any:
    """One `for` of a comprehension. Gives whether the consumer has stopped it."""
    loop = consumer.loop(items, depth, body.__code__)
    for _ in loop:
        with loop:
            for stops in body(loop.take_item()):
                if stops:
                    loop.leave()
    return loop.exit == BREAK


class _Collector(Consumer):
    """Makes a list. If it `may_pad`, a list whose length varies is left in the outermost loop, as a padded array."""

    def __init__(self, *, may_pad: bool) -> None:
        self.found, self._may_pad = fresh([]), may_pad
        self.outermost: For | None = None

    def __call__(self, x: Any) -> None:
        if (stager := speculating()) is None:
            self.found.append(x)
        elif not append(stager, self.found, [x]):
            stager.changing(self.found)
            self.found.append(x)

    def loop(self, items: Any, depth: int, site: Any) -> For:
        loop = super().loop(items, depth, site)
        if self.outermost is None:
            self.outermost, loop.may_pad = loop, self.found if self._may_pad else None
        return loop


class _Search(Consumer):
    """Stops at the first element whose truth is `wanted`."""

    can_stop = True

    def __init__(self, *, wanted: bool) -> None:
        self._wanted = wanted

    def __call__(self, x: Any) -> bool:
        return resolve(bool)(x) == self._wanted  # type: ignore[no-any-return]


class _Fold(Consumer):
    def __init__(self, operation: Callable[[Any, Any], Any], start: int) -> None:
        self._operation, self._state = operation, fresh({"total": start})

    def __call__(self, x: Any) -> None:
        if (stager := speculating()) is not None:
            stager.changing(self._state)
        self._state["total"] = self._operation(self._state["total"], x)

    def result(self) -> Any:
        return self._state["total"]


class _Sum(_Fold):
    """The leading Python numbers are left to `sum`, which compensates their rounding errors."""

    def __init__(self) -> None:
        super().__init__(_add, 0)
        self._leading: list[Any] = []

    def __call__(self, x: Any) -> None:
        if speculating() is None:
            if type(x) in (int, float) and type(total := self._state["total"]) is int and total == 0:
                self._leading.append(x)
                return
            if self._leading:
                self._state["total"], self._leading = self.result(), []
        super().__call__(x)

    def result(self) -> Any:
        return _add(sum(self._leading), super().result()) if self._leading else super().result()


def collect(elements: Elements) -> list[Any]:
    elements(collector := _Collector(may_pad=False))
    return collector.found  # type: ignore[no-any-return]


def of_list(function: Any, elements: Elements) -> Any:
    """`function([...])`, for a list comprehension."""
    elements(collector := _Collector(may_pad=takes_padded(function) and speculating() is not None))
    assert collector.outermost is not None
    if (padded := collector.outermost.padded) is None or (stager := speculating()) is None:
        return resolve(function)(collector.found)
    return of_padded(stager, function, *padded)


def consumes(function: Any) -> bool:
    """Whether `of_generator` knows the function."""
    return any(function is f for f in _OF_GENERATORS)


def of_generator(function: Any, elements: Elements) -> Any:
    """`function(generator)`."""
    if function is any or function is all:
        return elements(_Search(wanted=function is any)) == (function is any)
    if function is not sum and function is not math.prod:
        return of_list(function, elements)
    elements(fold := _Sum() if function is sum else _Fold(_multiply, 1))
    return fold.result()
