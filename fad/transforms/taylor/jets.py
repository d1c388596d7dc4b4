"""The higher derivatives of one primitive's results, found from its first derivative.

Linear operations, products and quotients have recurrences of their own. For any other, `out' = jvp(x, x')` is traced
once, on series whose terms are computed on demand, and term k of `out` is term k - 1 of that. Equal operations share
one series, so the rules soon form a cycle (sin needs cos, which needs sin), which gives the textbook's recurrences.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.primitive import Params, Primitive
from fad.core.tracing import Tracer, bind, strip_ended
from fad.primitives.arithmetic import divide, multiply
from fad.primitives.elementwise import Elementwise, scale
from fad.primitives.linalg.solves import Solve
from fad.primitives.movement import broadcast_to
from fad.primitives.products import matmul
from fad.primitives.rules import Linear, zeros
from fad.process.locks import cached_attribute
from fad.transforms.autodiff.forward import DerivativeTrace
from fad.transforms.taylor.control import RULES, Jet

Source: TypeAlias = "Iterator[tuple[Series, int] | None]"
"""Computes terms. It yields each (series, order) that it needs first, and `None` once it has added a term."""


class Series:
    """`terms[k]` is the k-th derivative of a value, or `None` for zero."""

    source: Source

    def __init__(self, *terms: Array | None) -> None:
        self.terms: list[Any] = list(terms)  # the first is an array, and any other may be `None`

    def extend_to(self, order: int) -> None:
        pending = [(self, order)]  # an explicit stack, since a long rule would exceed the recursion limit
        while pending:
            series, k = pending[-1]
            if k < len(series.terms):
                pending.pop()
            elif (request := next(series.source)) is not None:
                pending.append(request)

    def discard(self) -> None:
        """Break the cycle between a series and its source, so that its arrays need not wait for the collector."""
        if "slope" in vars(self):
            self.slope.discard()
        vars(self).clear()

    @cached_attribute
    def slope(self) -> Series:
        """The series of the first derivative, which must be known by now."""

        def shifted() -> Source:
            for k in itertools.count(2):
                yield self, k
                slope.terms.append(self.terms[k])
                yield None

        slope = Series(zeros(self.terms[0]) if self.terms[1] is None else self.terms[1])
        slope.source = shifted()
        return slope


class _Call(NamedTuple):
    """A primitive applied to `values`, of which those that vary have a series among `inputs`."""

    primitive: Primitive
    values: list[Array]
    inputs: list[Series | None]
    params: Params
    outputs: list[Series]

    def term(self, operand: int, k: int) -> Array | None:
        series = self.inputs[operand]
        return self.values[operand] if k == 0 else None if series is None else series.terms[k]

    def needs(self, k: int) -> Source:
        return ((series, k) for series in self.inputs if series is not None)


def _leibniz(
    product: Callable[[Array, Array], Array], k: int, pairs: Sequence[tuple[Array | None, Array | None]]
) -> Array | None:
    """The sum of `binomial(k, j) * product(*pairs[j])`."""
    total = None
    for j, (a, b) in enumerate(pairs):
        if a is not None and b is not None:
            term = product(a, b) * float(math.comb(k, j)) if 0 < j < k else product(a, b)
            total = term if total is None else total + term
    return total


def _linear(call: _Call, k: int) -> Array | None:
    terms = [call.term(i, k) for i in range(len(call.values))]
    if all(term is None for term in terms):
        return None
    return call.primitive.jvp(terms, call.outputs[0].terms[0], call.values, call.params)


def _product(call: _Call, k: int) -> Array | None:
    pairs = [(call.term(0, j), call.term(1, k - j)) for j in range(k + 1)]
    return _leibniz(matmul if call.primitive is matmul else scale, k, pairs)


def _remainder(call: _Call, k: int, dividend: int, product: Callable[[Array, Array], Array]) -> Array | None:
    """Term k of `divisor * out = dividend`, solved for `divisor[0] * out[k]`."""
    known = _leibniz(product, k, [(call.term(1 - dividend, k - j), call.outputs[0].terms[j]) for j in range(k)])
    term = call.term(dividend, k)
    return term if known is None else -known if term is None else term - known


def _quotient(call: _Call, k: int) -> Array | None:
    rest = _remainder(call, k, 0, scale)
    return None if rest is None else broadcast_to(scale(rest, 1 / call.values[1]), call.outputs[0].terms[0].shape)


def _solution(call: _Call, k: int) -> Array | None:
    solve = call.primitive
    assert isinstance(solve, Solve)
    rest = _remainder(call, k, 1, lambda a, x: solve.times(a, x, call.params))
    return None if rest is None else solve(call.values[0], rest, **call.params)


def _recurrence(primitive: Primitive) -> Callable[[_Call, int], Array | None] | None:
    if isinstance(primitive, Linear) or (type(primitive) is Elementwise and not any(map(callable, primitive.partials))):
        return _linear
    if primitive in (multiply, scale, matmul):
        return _product
    return _quotient if primitive is divide else _solution if isinstance(primitive, Solve) else None


def _by_recurrence(call: _Call, recurrence: Callable[[_Call, int], Array | None]) -> Source:
    for k in itertools.count(1):
        yield from call.needs(k)
        call.outputs[0].terms.append(recurrence(call, k))
        yield None


def _key_of_constant(x: Array) -> Hashable:
    return id(x) if type(x) is Tracer or x.shape else (x.dtype, np.asarray(x).tobytes())


class Expansion(DerivativeTrace):
    """A tracer's tag is its series. Each of the user's operations gets a new `Expansion`."""

    def __init__(self, through_control: Callable[..., tuple[list[Array], list[Jet]]]) -> None:
        super().__init__("taylor")
        self._through_control = through_control
        self._calls: dict[Hashable, _Call] = {}

    def apply(
        self, primitive: Primitive, values: list[Array], jets: list[Jet], params: Params, order: int
    ) -> tuple[list[Array], list[Jet]]:
        """The results of a primitive and their jets, from those of its operands."""
        inputs = [None if jet is None else Series(x, *jet) for x, jet in zip(values, jets, strict=True)]
        outputs = self._call(primitive, values, inputs, params).outputs
        with np.errstate(all="ignore"):
            outputs[0].extend_to(order)
        out, found = [series.terms[0] for series in outputs], [series.terms[1:] for series in outputs]
        while self._calls:
            call = self._calls.popitem()[1]
            for series in filter(None, [*call.inputs, *call.outputs]):
                series.discard()
        return out, [jet if any(d is not None for d in jet) else None for jet in found]

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params, is_watched: bool = False) -> Any:
        values, inputs = self.split(args)
        if not primitive.differentiable or all(series is None for series in inputs):
            return self.constant(primitive.recorded_as, values, params)
        return self._results(self._call(primitive.recorded_as, values, inputs, params))

    def _results(self, call: _Call) -> Any:
        tracers = [self.wrap(series.terms[0], series) for series in call.outputs]
        return tracers if call.primitive.multiple else tracers[0]

    def _call(self, primitive: Primitive, values: list[Array], inputs: list[Series | None], params: Params) -> _Call:
        operands = [series or _key_of_constant(x) for x, series in zip(values, inputs, strict=True)]
        key = primitive, *operands, *params.items()
        if key in self._calls:
            return self._calls[key]
        out = bind(primitive, values, params)
        outputs = [Series(x) for x in (out if primitive.multiple else [out])]
        call = self._calls[key] = _Call(primitive, values, inputs, params, outputs)
        if (recurrence := _recurrence(primitive)) is not None:
            source = _by_recurrence(call, recurrence)
        else:
            source = self._by_control(call) if primitive.name in RULES else self._by_jvp(call)
        for series in outputs:
            series.source = source
        return call

    def _by_jvp(self, call: _Call) -> Source:
        yield from call.needs(1)
        args = [x if s is None else self.wrap(x, s) for x, s in zip(call.values, call.inputs, strict=True)]
        tangents = [None if s is None else self.wrap(s.slope.terms[0], s.slope) for s in call.inputs]
        derivatives = call.primitive.jvp(tangents, self._results(call), args, call.params)
        terms, slopes = self.split(
            [strip_ended(d) for d in (derivatives if call.primitive.multiple else [derivatives])]
        )
        for k in itertools.count(1):
            for series, term in zip(call.outputs, terms, strict=True):
                series.terms.append(term)
            yield None
            yield from ((slope, k) for slope in slopes if slope is not None)
            terms = [slope and slope.terms[k] for slope in slopes]

    def _by_control(self, call: _Call) -> Source:
        """Control flow inside a rule runs again for each order, since its operands' later terms may depend on it."""
        for k in itertools.count(1):
            yield from call.needs(k)
            given = [series and series.terms[1 : k + 1] for series in call.inputs]
            jets = self._through_control(call.primitive, call.values, given, call.params, k)[1]
            for series, jet in zip(call.outputs, jets, strict=True):
                series.terms.append(jet[-1] if jet else None)
            yield None
