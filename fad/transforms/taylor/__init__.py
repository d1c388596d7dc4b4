"""Taylor mode: each tracer carries its derivatives of every order along one line.

`jets` finds those of one primitive's results, and `control` those of loops and branches.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.capture import hooked
from fad.core.arrays import Array
from fad.core.errors import ArgumentError
from fad.core.interpreter import evaluate
from fad.core.ir import Program
from fad.core.primitive import Params, Primitive
from fad.core.tracing import strip_ended
from fad.transforms.arguments import results, variables
from fad.transforms.autodiff.forward import DerivativeTrace
from fad.transforms.special_points.watch import Watch
from fad.transforms.taylor import control
from fad.transforms.taylor.control import Jet
from fad.transforms.taylor.jets import Expansion


class _TaylorTrace(DerivativeTrace):
    """A tracer's tag is its jet: a list of its derivatives from the first to the `order`-th."""

    def __init__(self, order: int) -> None:
        super().__init__("taylor")
        self.order = order

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params, is_watched: bool = False) -> Any:
        if primitive in self.watched and not is_watched and self.watch is not None:
            return self.watch.process(primitive, args, params)
        values, jets = self.split(args)
        primitive = primitive.recorded_as  # rules read the operands afterwards, so none may be overwritten
        if not primitive.differentiable or all(jet is None for jet in jets):
            return self.constant(primitive, values, params)
        if primitive.name in control.RULES:
            out, derivatives = _through_control(primitive, values, jets, params, self.order)
        else:
            with Expansion(_through_control) as expansion:
                out, derivatives = expansion.apply(primitive, values, jets, params, self.order)
        if (watch := self.watch) is not None:
            operands = [watch.keep(x) if jet is None else id(x) for x, jet in zip(values, jets, strict=True)]
            self.note(primitive, operands, params, out if primitive.multiple else out[0])
        wrapped = [self.wrap(x, jet) for x, jet in zip(out, derivatives, strict=True)]
        self.watch_for_ties(primitive, args, params, wrapped)
        return wrapped if primitive.multiple else wrapped[0]

    def finish(self, outputs: Sequence[Array]) -> tuple[list[Array], list[Jet]]:
        """The values and the jets of the function's results."""
        (values, jets), log, order = self.split(outputs), self.ties, self.order
        if log is None or not log.needs_replay(slots := log.slots(values, jets), higher_order=order > 1):
            return values, jets

        def flat(jets: Sequence[Jet]) -> list[Array | None]:
            return [jet[k] if jet else None for jet in jets for k in range(order)]

        terms = log.resolve(slots, flat(jets), lambda replay: flat(_expand(order, replay, *log.leaves())[1]))
        return values, [jet and terms[i * order : (i + 1) * order] for i, jet in enumerate(jets)]


def _push(order: int, program: Program, values: Sequence[Array], jets: Sequence[Jet]) -> tuple[list[Array], list[Jet]]:
    """A program's outputs and their jets."""
    return _expand(order, lambda *inputs: evaluate(program, inputs), values, jets)


def _expand(
    order: int, f: Callable[..., Sequence[Array]], values: Sequence[Array], jets: Sequence[Jet]
) -> tuple[list[Array], list[Jet]]:
    with _TaylorTrace(order) as trace:
        inputs = [x if jet is None else trace.wrap(x, jet) for x, jet in zip(values, jets, strict=True)]
        return trace.finish([strip_ended(x) for x in f(*inputs)])


def _through_control(
    primitive: Primitive, values: list[Array], jets: list[Jet], params: Params, order: int
) -> tuple[list[Array], list[Jet]]:
    return control.RULES[primitive.name](functools.partial(_push, order), order, values, jets, **params)


def taylor(f: Callable[[Any], Any], x: Any, direction: Any, order: int) -> list[Any]:
    """The derivatives of `f(x + t * direction)` at `t = 0`, from the 0th to the `order`-th, not divided by factorials.

    The cost is polynomial in the order, where that of nested `jvp` is exponential.

    >>> print(*fad.taylor(lambda x: x**3, 2.0, 1.0, 4))
    8.0 12.0 12.0 6.0 0.0
    """
    if isinstance(order, bool) or not isinstance(order, int | np.integer) or order < 0:
        raise ArgumentError(f"the order of taylor must be an integer, 0 or more, but is {order!r}")
    order = int(order)
    inputs = variables((x,), "taylor")
    lines = [[d, *[None] * (order - 1)] if order else None for d in inputs.matching((direction,), "(direction,)")]
    with _TaylorTrace(order) as trace, Watch(trace, order) as watch:
        tracers = watch.inputs(map(trace.wrap, inputs.values, lines), [x[0] if x else None for x in lines])
        outputs = results(hooked(f)(*inputs.traced(tracers)), "taylor")
        _, jets = trace.finish(watch.results(outputs.values))
    return [outputs.value(), *[outputs.derivative([jet[k] if jet else None for jet in jets]) for k in range(order)]]
