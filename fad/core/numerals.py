"""Remembers the numerals that formatting traced floats has produced, for as long as their traces run.

Text has no derivative, so a number that is parsed from it is a constant. Formatting is harmless by itself, and the text
may be cut and joined in any way, so it is the numeral that is recognised, when a parser meets it again.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from fad.core.tracing import Trace, Tracer, known_value, strip_constant

TYPE_ONLY = re.compile(r"<[fc]\d+\[")
"""Finds the text of a float that has no single value, such as `Traced<f64[]>`."""
MARKED = re.compile(f"Traced<|{TYPE_ONLY.pattern}")
"""Finds that too, or the `repr` of any tracer."""

_NUMERAL = re.compile(r"(?:\d+\.\d*|\.\d+|(?<![^\W_])\d+)(?:[eE][+-]?\d+)?")
_PRECISION = 0.005  # that of three significant digits
_LONG = 6  # characters, from which two numerals are unlikely to be equal by chance
_MOST_COMPARED = 1000


class Shown(NamedTuple):
    """The numerals of one trace's values, without their signs."""

    trace: weakref.ref[Trace]
    numerals: set[str]
    sizes: set[float]


shown: ContextVar[tuple[Shown, ...]] = ContextVar("shown", default=())
"""Empty unless a traced float has been formatted. It may include traces that have ended; `running` removes those."""


def running() -> list[tuple[Trace, Shown]]:
    """The running traces whose floats have been formatted, each with its numerals."""
    found = [(trace, record) for record in shown.get() if (trace := record.trace()) and not trace.ended]
    if len(found) < len(shown.get()):
        shown.set(tuple([record for _, record in found]))
    return found


def remember(text: str, formatted: Iterable[Any]) -> str:
    """Note the numerals in `text` that stand for traced floats among `formatted`, and return the text.

    A numeral that is further from its value than three digits would be is a deliberate rounding, whose derivative is 0.
    """
    numerals = None
    for x in formatted:
        if type(x) is not Tracer or x.dtype.kind not in "fc" or type(x := strip_constant(x)) is not Tracer:
            continue
        record = next((record for trace, record in running() if trace is x._owner), None)
        if record is None:
            shown.set((*shown.get(), record := Shown(weakref.ref(x._owner), set(), set())))
        if (value := known_value(x)) is None:  # the only digits in its text are those of its dtype
            record.numerals.add(str(8 * x.dtype.itemsize))
            continue
        numerals = numerals or {n: float(n) for n in _NUMERAL.findall(f"{text} {text.replace(',', '')}")}
        for numeral in _close_to(value, numerals, "%" in text):
            record.numerals.add(numeral)
            record.sizes.add(numerals[numeral])
    return text


@np.errstate(all="ignore")
def _close_to(value: Any, numerals: dict[str, float], as_percent: bool) -> list[str]:
    if value.size > _MOST_COMPARED:
        return list(numerals)
    sizes = np.abs(np.append(value.real, value.imag) if value.dtype.kind == "c" else np.ravel(value)).astype(float)
    sizes = np.append(sizes, 100 * sizes) if as_percent else sizes
    is_close = np.abs(np.array(list(numerals.values()))[:, None] - sizes) <= _PRECISION * sizes
    return [numeral for numeral, close in zip(numerals, is_close.any(1), strict=True) if close]


def are_in_text(texts: Iterable[str]) -> bool:
    """Whether the texts hold a remembered numeral, as it was written or respelled."""
    found = [numeral for text in texts for numeral in _NUMERAL.findall(text)]
    is_copied = any(not record.numerals.isdisjoint(found) for _, record in running())
    return is_copied or are_among([float(numeral) for numeral in found])


def are_among(numbers: list[float]) -> bool:
    """Whether parsed numbers are those of remembered numerals. A short one, such as 1, may be there by chance, so
    short ones must make up half of the numbers."""
    sizes = {size for _, record in running() for size in record.sizes}
    found = [x for x in map(abs, numbers) if x in sizes]
    return bool(found) and (2 * len(found) >= len(numbers) or any(len(repr(x)) >= _LONG for x in found))
