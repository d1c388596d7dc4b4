"""Why a jitted function was traced each time, and one warning if that keeps happening for the same reason."""

from __future__ import annotations

import collections
import reprlib
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from fad.backends.on_device import OnDevice
from fad.core import tree
from fad.core.errors import warn
from fad.core.ir import type_of
from fad.core.notes import Notes
from fad.core.tracing import WEAK
from fad.core.values import as_value, is_number, kind_of
from fad.primitives.random.engines import engine_of
from fad.transforms.copies import Arguments, function_name, name_of
from fad.transforms.jit.keys import Static, is_passed_generator, key_of_static

_WARNS_AT = 10  # traces for one reason; a few sizes of batch, or a few settings, are normal
_KEPT = 64  # traces
_COMPARED = 4  # of the latest traces, to find the one whose arguments are nearest


class Cause(NamedTuple):
    """What made a trace necessary."""

    reason: str
    """The same for traces that have the same remedy, as in "the shape of `x` changed"."""
    detail: str = ""
    remedy: str | None = None


class _Leaf(NamedTuple):
    """What `jit` specialises on, of one leaf of the arguments."""

    aspect: str  # "array" or "static"
    text: str
    key: Any


def _leaf(x: Any) -> _Leaf:
    if is_number(x):
        value = as_value(x)
        text = f"a Python {type(x).__name__}" if kind_of(x) is WEAK else str(type_of(value))
        return _Leaf("array", text, (value.shape, value.dtype, kind_of(x), getattr(value, "strides", None)))
    if issubclass(type(x), OnDevice):
        return _Leaf("array", str(type_of(x)), (x.shape, x.dtype, None, None))
    if is_passed_generator(x):
        return _Leaf("static", f"a {engine_of(x)}", engine_of(x))
    value = x.value if type(x) is Static else x
    is_simple = type(value) in (bool, int, float, complex, str, tuple, range) or isinstance(value, np.generic)
    return _Leaf("static", reprlib.repr(value) if is_simple else f"a {type(value).__name__}", hash(key_of_static(x)))


def _difference(name: str, old: _Leaf, new: _Leaf) -> Cause:
    detail = f"from {old.text} to {new.text}" if old.text != new.text else ""
    if "static" in (old.aspect, new.aspect):
        remedy = "Pass what varies as numbers or arrays that are not static, and make functions and other objects once"
        return Cause(f"the static argument {name} changed", detail, remedy)
    before, after = old.key, new.key
    if before[0] != after[0]:
        remedy = "Pad the data to a few fixed lengths, and pass a mask or the true length"
        return Cause(f"the shape of {name} changed", detail, remedy)
    if before[1:3] != after[1:3]:
        return Cause(f"the type of {name} changed", detail, "Convert it to one dtype")
    return Cause(f"the strides of {name} changed", "", "Pass np.ascontiguousarray of it")


@dataclass(eq=False)
class Record:
    """One trace."""

    number: int
    structure: tree.Structure
    leaves: list[_Leaf]
    key: int
    cause: Cause
    notes: Notes = field(default_factory=Notes)
    started: float = field(default_factory=time.perf_counter)
    tracing: float | None = None  # seconds; `None` if the trace failed
    compiling: float | None = None  # `None` if the program was only interpreted
    has_staged: bool = False  # whether any of Python's loops or branches was

    def lap(self) -> float:
        before, self.started = self.started, time.perf_counter()
        return self.started - before


class History:
    """The latest traces of one jitted function, and totals for all of them."""

    def __init__(self, f: Callable[..., Any]) -> None:
        self._f, self._has_warned = f, False
        self.records: collections.deque[Record] = collections.deque(maxlen=_KEPT)
        self.reasons: collections.Counter[str] = collections.Counter()
        self.tracing = self.compiling = 0.0
        self.uncompiled: str | None = None  # why the latest call that ran uncompiled did so

    def begin(self, arguments: Arguments, key: Hashable, changed: str | None, *, is_branch: bool) -> Record:
        """`changed` is the outer state that made an earlier trace stale; `is_branch` says that its guards failed."""
        leaves, structure = tree.flatten(arguments)
        record = Record(
            self.reasons.total() + 1, structure, list(map(_leaf, leaves)), hash(key), Cause("the first call")
        )
        if changed is not None:
            record.cause = Cause(f"{changed} changed", "", "Pass it as an argument")
        elif is_branch:
            record.cause = Cause("another path")
        elif self.records:
            record.cause = self._new_arguments(record, arguments)
        return record

    def _new_arguments(self, new: Record, arguments: Arguments) -> Cause:
        latest = list(self.records)[: -_COMPARED - 1 : -1]
        if same := next((old for old in latest if old.key == new.key), None):
            return Cause("the last trace failed" if same.tracing is None else "the last trace could not be kept")
        differences = [
            [(i, a, b) for i, (a, b) in enumerate(zip(old.leaves, new.leaves, strict=True)) if a != b]
            for old in latest
            if old.structure == new.structure
        ]
        if not differences:
            remedy = "Keep their lengths and keys fixed, and pass an array in place of a list of numbers"
            return Cause("the containers among the arguments changed", "", remedy)
        if not (fewest := min(differences, key=len)):
            return Cause("other arguments are the same array")
        position, before, after = fewest[0]
        return _difference(name_of(self._f, arguments, position), before, after)

    def finish(self, record: Record, *, warns: bool) -> None:
        if record.cause.reason == "another path":
            record.cause = _other_path(record, (old for old in self.records if old.key == record.key))
        self.records.append(record)
        self.tracing += record.tracing or 0
        self.compiling += record.compiling or 0
        reason, _, remedy = record.cause
        self.reasons[reason] += 1
        if warns and remedy and self.reasons[reason] >= _WARNS_AT and not self._has_warned:
            self._has_warned = True
            warn(
                f"jit has traced {function_name(self._f)} again {self.reasons[reason]} times because {reason}. "
                f"{remedy}. fad.debug.explain lists the traces"
            )


def _other_path(new: Record, others: Iterable[Record]) -> Cause:
    """The line at which the new path leaves the last of the earlier ones."""
    forks = [
        next(
            ((i, a[0]) for i, (a, b) in enumerate(zip_longest(old.notes.guards, new.notes.guards)) if a and a != b),
            None,
        )
        for old in others
    ]
    if (fork := max(filter(None, forks), key=lambda fork: fork[0], default=None)) is None:
        return Cause("the function took another path, or got another generator")
    return Cause("Python needed a value that has changed", f"at {fork[1].describe()}")
