"""What can be known of a traced integer while tracing: its least and greatest values, and whether two are the same."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from fad.array.checked import Bounds
from fad.core.ir import Literal
from fad.core.staging import StagingTrace
from fad.core.tracing import Tracer
from fad.primitives.gather import gather
from fad.transforms.regions.variation import innermost_staged

_MOST_POINTS = 1 << 22
_DEEPEST = 24
_MOVES = ("slice", "reshape", "stop_gradient")


class _Unknown(Exception):
    """The value depends on more than constants and the counters of loops."""


def _source(x: Any) -> tuple[Any, Any]:
    """For a value, the staging trace that computes it and its atom there. For any other, `None` and the value."""
    x = innermost_staged(x)
    while type(x) is Tracer and isinstance(x._owner, StagingTrace):
        if type(x._tag) is Literal:
            return None, x._tag.value
        if (outer := x._owner.captured_as(x._tag)) is None:
            return x._owner, x._tag
        x = innermost_staged(outer)
    return None, x


def _operands(trace: StagingTrace, equation: Any) -> list[Tracer]:
    return [Tracer(trace, None, atom, *atom.type) for atom in equation.inputs]


class _Sweep:
    """Computes a scalar for all the iterations of the loops around it at once. Each counter has an axis of its own."""

    def __init__(self) -> None:
        self._values: dict[Any, Any] = {}
        self._axes, self._points = 0, 1

    def of(self, x: Any, depth: int = _DEEPEST) -> Any:
        trace, var = _source(x)
        if trace is None and type(var) is not Tracer:
            return var
        if trace is None or not depth or var.type.shape:
            raise _Unknown
        if var not in self._values:
            self._values[var] = self._computed(trace, var, depth - 1)
        return self._values[var]

    def _computed(self, trace: Any, var: Any, depth: int) -> Any:
        if (equation := trace.producer(var)) is None:
            return self._counter(trace, var, depth)
        operands = [self.of(x, depth) for x in _operands(trace, equation)]
        if equation.primitive is gather:
            table, *indices = operands  # an index is out of bounds only on a path that is not taken
            return table[tuple(np.clip(i, -n, n - 1) for i, n in zip(indices, table.shape, strict=True))]
        if equation.primitive.name in _MOVES and not equation.inputs[0].type.shape:
            return operands[0]
        if not equation.primitive.elementwise:
            raise _Unknown
        return equation.primitive.impl(*operands, **equation.params)

    def _counter(self, trace: Any, var: Any, depth: int) -> Any:
        counter, count, bound = getattr(trace, "counter", None) or (None, None, None)
        if counter is not var or bound is None or self._points * bound > _MOST_POINTS:
            raise _Unknown
        values = np.arange(max(bound, 1)).reshape(-1, *[1] * self._axes)
        self._axes, self._points = self._axes + 1, self._points * max(bound, 1)
        try:
            return np.maximum(np.minimum(values, self.of(count, depth) - 1), 0) if type(count) is Tracer else values
        except _Unknown:
            return values


def extremes(x: Any) -> Bounds | None:
    """The least and greatest values of an integer scalar, if it depends only on constants and the counters of loops."""
    try:
        with np.errstate(all="ignore"):
            values = _Sweep().of(x) if type(x) is Tracer else x
    except (_Unknown, ValueError, IndexError):
        return None
    return int(np.min(values)), int(np.max(values))


def _expression(x: Any, depth: int) -> Any:
    trace, var = _source(x)
    if trace is None:
        return (id(var._inner), id(var._owner)) if type(var) is Tracer else id(var) if var.shape else var.item()
    equation = trace.producer(var)
    if equation is None or not depth or equation.primitive.multiple:
        return var
    return equation.primitive, repr(equation.params), *[_expression(a, depth - 1) for a in _operands(trace, equation)]


def are_same(a: Any, b: Any) -> bool:
    """Whether two values are computed in the same way from the same variables."""
    return a is b or bool(_expression(a, 6) == _expression(b, 6))


def _add_terms(x: Any, factor: int, terms: collections.Counter[Any], depth: int) -> None:
    trace, var = _source(x)
    equation = trace.producer(var) if trace is not None and depth else None
    if trace is None and type(var) is not Tracer:
        return
    name, operands = (equation.primitive.name, _operands(trace, equation)) if equation else ("", [])
    numbers = [value for owner, value in map(_source, operands) if owner is None and type(value) is not Tracer]
    if name in ("add", "subtract"):
        _add_terms(operands[0], factor, terms, depth - 1)
        _add_terms(operands[1], factor if name == "add" else -factor, terms, depth - 1)
    elif name == "multiply" and len(numbers) == 1:
        for part in operands:
            _add_terms(part, factor * int(numbers[0]), terms, depth - 1)
    else:
        terms[_expression(x, 6)] += factor


def differ_by_a_constant(a: Any, b: Any) -> bool:
    """Whether two integers are the same sum of multiples of other values, but for its constant term."""
    terms: collections.Counter[Any] = collections.Counter()
    _add_terms(a, 1, terms, 6)
    _add_terms(b, -1, terms, 6)
    return not any(terms.values())
