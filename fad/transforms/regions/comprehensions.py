"""List comprehensions and sums of generators. The rewrite makes each a loop over a function of one item."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fad.capture.runtime import hooks
from fad.transforms.regions.calls import append, resolve
from fad.transforms.regions.loops import Facts, For
from fad.transforms.regions.session import speculating

Elements = Callable[[Callable[[Any], None]], Any]
"""Calls its argument with each element."""

_add = hooks.add  # type: ignore[attr-defined]


def fresh(x: Any) -> Any:
    """The hook on a new container."""
    if (session := speculating()) is not None:
        session.created(x)
    return x


def each(items: Any, depth: int, body: Callable[[Any], Any]) -> None:
    loop = For(items, depth, None, Facts(), body.__code__)
    for _ in loop:
        with loop:
            body(loop.take_item())


def collect(elements: Elements) -> list[Any]:
    found = fresh([])

    def emit(x: Any) -> None:
        if (session := speculating()) is None:
            found.append(x)
        elif not append(session, found, [x]):
            session.changing(found)
            found.append(x)

    elements(emit)
    return found


def total(function: Any, elements: Elements) -> Any:
    """`function(generator)`, where the function is called `sum`."""
    if function is not sum:
        return resolve(function)(fresh(x for x in collect(elements)))
    state, leading = fresh({"total": 0}), list[Any]()  # the leading Python numbers are kept for `sum` to compensate

    def emit(x: Any) -> None:
        if (session := speculating()) is not None:
            session.changing(state)
        elif type(x) in (int, float) and type(state["total"]) is int and state["total"] == 0:
            leading.append(x)
            return
        if leading and session is None:
            state["total"] = sum(leading)
            leading.clear()
        state["total"] = _add(state["total"], x)

    elements(emit)
    return _add(sum(leading), state["total"]) if leading else state["total"]
