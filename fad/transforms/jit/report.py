"""`explain`: the history of a jitted function as text."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator
from types import MethodType
from typing import Any

from fad.core.errors import ArgumentError, Location
from fad.core.notes import Notes
from fad.transforms.copies import function_name
from fad.transforms.jit.history import Record
from fad.transforms.jit.wrapper import Jitted
from fad.transforms.wrapping import Transformed

_MOST_TRACES = 8
_MOST_ARGUMENTS = 6


class _Report(str):
    """Text that shows as itself at a prompt."""

    __repr__ = str.__str__


def _count(n: int, noun: str) -> str:
    return f"{n} {noun}{'s' * (n != 1)}"


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


def _line(location: Location) -> str:
    file, number = (location.caller or location)[:2]
    source = linecache.getline(file, number).strip()
    return f"{os.path.basename(file)}:{number}" + (f" `{source}`" if source else "")


def _findings(notes: Notes) -> Iterator[str]:
    for location, text in sorted(notes.remarks.items(), key=lambda item: item[0][:2]):
        yield f"{_line(location)}: {text}"
    if notes.steps:
        yield "compiled to " + ", ".join(_count(n, kind) for kind, n in notes.steps.items())
    for (name, lines), in_loop in notes.host_calls.items():
        place = " or ".join(map(_line, lines[:3])) or "a derivative, or a step that the compiler added"
        yield f"{place}: {name} runs in Python" + ", inside a loop" * in_loop


def _trace(record: Record, shown: set[tuple[str, ...]]) -> Iterator[str]:
    types = [leaf.text for leaf in record.leaves[:_MOST_ARGUMENTS]] + ["..."] * (len(record.leaves) > _MOST_ARGUMENTS)
    yield f"trace {record.number}, for ({', '.join(types)}): {record.cause.reason} {record.cause.detail}".rstrip()
    if record.tracing is None:
        yield "  it raised an error"
    elif record.compiling is None:
        yield f"  {_time(record.tracing)} tracing, and not compiled"
    else:
        yield f"  {_time(record.tracing)} tracing, {_time(record.compiling)} compiling"
    if (findings := tuple(_findings(record.notes))) not in shown:
        shown.add(findings)
        yield from (f"  {line}" for line in findings)


def _sections(jitted: Jitted, name: str) -> Iterator[str]:
    history = jitted._history
    total, records = history.reasons.total(), list(history.records)
    if total:
        times = f"{_time(history.tracing)} tracing, {_time(history.compiling)} compiling"
        yield f"{name}: {_count(total, 'trace')}, {times}, for the {jitted._backend!r} back end"
    elif not jitted._transformed:
        yield f"{name}: not traced yet. Called inside another transform, it runs as part of that one"
    if total > _MOST_TRACES:
        yield from (f"{_count(n, 'trace')}: {reason}" for reason, n in history.reasons.most_common(_MOST_TRACES))
        records = list({record.cause.reason: record for record in records}.values())[-_MOST_TRACES:]
    shown: set[tuple[str, ...]] = set()
    for record in records:
        yield from _trace(record, shown)
    if history.uncompiled:
        yield f"some calls ran uncompiled: {history.uncompiled}"
    for (transform, *_), transformed in jitted._transformed.items():
        yield from _sections(transformed, f"{function_name(transform)}({name})")


def explain(jitted: Any) -> str:
    """A report on a function from `jit`: each trace, its cause and its time, and what was not compiled to fused loops.

    >>> f = fad.jit(lambda x: np.sum(x * x), backend="numpy")
    >>> _ = f(np.ones(2)), f(np.ones(3))
    >>> print(fad.debug.explain(f))  # doctest: +ELLIPSIS
    <lambda>: 2 traces, ... tracing, ... compiling, for the 'numpy' back end
    trace 1, for (f64[2]): the first call
      ...
    trace 2, for (f64[3]): the shape of `x` changed from f64[2] to f64[3]
      ...
    """
    f = jitted
    while type(f) in (MethodType, Transformed):
        f = f.__func__ if type(f) is MethodType else f.run
    if not isinstance(f, Jitted):
        raise ArgumentError(f"explain takes a function that fad.jit returned, but got a {type(jitted).__name__}")
    return _Report("\n".join(_sections(f, function_name(f))))
