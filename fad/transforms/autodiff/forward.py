"""Forward mode. Each tracer carries its tangent, which is computed along with its value, so nothing is recorded."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from numpy import float64  # for a hot path, since a look-up on `np` is slow
from typing_extensions import override

from fad.core import tree
from fad.core.arrays import Array
from fad.core.primitive import Params, Primitive
from fad.core.tracing import Trace, Tracer, as_tracer, bind, strip_ended
from fad.core.values import as_value
from fad.primitives.linalg.spectra import mark_ambiguous
from fad.primitives.linalg.ties import DECOMPOSITIONS
from fad.transforms.arguments import on_copies, primal_tuple, results, split_aux, to_user, variables
from fad.transforms.autodiff.ties import TieLog, possible_tie
from fad.transforms.special_points.watch import Step, Watch

_MOST_STEPS = 20_000  # that forward mode notes for a watch, so that its memory stays bounded


class DerivativeTrace(Trace):
    """The base of the derivative traces. A tracer carries its value, and its tag is `None` if its derivative is 0."""

    carries_values = True
    ties: TieLog | None = None
    """The operations since a decomposition with tied values, if there has been one."""
    watch: Watch | None = None
    """What looks for special points, while the user's function runs."""
    watched: frozenset[Primitive] = frozenset()
    """The primitives that `process` hands to the watch."""
    _steps: list[tuple[Any, ...]]

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params, is_watched: bool = False) -> Any:
        """With `is_watched`, it is the watch that calls, and the primitive is not handed back to it."""
        raise NotImplementedError

    def note(self, primitive: Primitive, operands: list[Any], params: Params, out: Any) -> None:
        """Note an operation for the watch. Each operand is a key or a constant; see `Step`."""
        results = tuple(map(id, out)) if primitive.multiple else (id(out),)
        self._steps.append((primitive.recorded_as, operands, params, results))
        if len(self._steps) > _MOST_STEPS and self.watch is not None:
            self.watch.give_up()

    def key_of(self, tracer: Tracer) -> Hashable | None:
        """How `steps` refers to a tracer's value, or `None` if that is constant. An `id` keeps no array alive."""
        return None if tracer._tag is None else id(tracer._inner)

    def steps(self) -> Iterable[Step]:
        """The operations so far that have a derivative."""
        return [Step(*step) for step in self._steps]

    def n_steps(self) -> int:
        return len(self._steps)

    def start_watching(self, watch: Watch, primitives: frozenset[Primitive]) -> None:
        self.watch, self.watched, self._steps = watch, primitives, []

    def stop_watching(self) -> None:
        self.watch, self.watched, self._steps = None, frozenset(), []

    def wrap(self, value: Array, tag: Any) -> Any:
        """A tracer for a floating value. Integers and booleans have no derivative, and are returned as they are."""
        return Tracer(self, value, tag, value.shape, value.dtype) if value.dtype.kind in "fc" else value

    def split(self, values: Sequence[Array | None]) -> tuple[list[Any], list[Any]]:
        """The inner value and the tag of each. One that is not this trace's tracer is kept as it is, with no tag."""
        inner, tags = [], []
        for x in values:
            if type(x) is Tracer and x._owner is self:
                inner.append(x._inner)
                tags.append(x._tag)
            else:
                inner.append(x)
                tags.append(None)
        return inner, tags

    def constant(self, primitive: Primitive, values: Sequence[Array], params: Params) -> Any:
        """Apply a primitive whose results have a zero derivative."""
        out = bind(primitive, values, params)
        return [self.wrap(x, None) for x in out] if primitive.multiple else self.wrap(out, None)

    @staticmethod
    def key(value: Array, tag: Any) -> Hashable:
        """What tells one differentiated value from the others, for as long as both parts are alive."""
        return id(value), id(tag)

    def watch_for_ties(self, primitive: Primitive, args: Sequence[Array], params: Params, results: list[Any]) -> None:
        """Call this after a primitive with several results. It begins the log at the first tie."""
        if self.ties is None and primitive in DECOMPOSITIONS:
            flag = possible_tie(primitive, args[0], self.split(results)[0])
            if flag is not None:
                self.ties = TieLog(flag, self.key)
                self.ties.add(primitive, params, *self.split(args), results)
                self.process = self._logged  # type: ignore[method-assign]  # so that other traces pay nothing

    def _logged(self, primitive: Primitive, args: Sequence[Array], params: Params, is_watched: bool = False) -> Any:
        assert self.ties is not None
        if primitive in self.watched and not is_watched and self.watch is not None:
            return self.watch.process(primitive, args, params)
        if primitive is mark_ambiguous and self.ties.can_branch:
            return [as_tracer(x, self) for x in args[:2]]
        primitive = primitive.recorded_as  # the log keeps the operands, so none may be overwritten
        values, tags = self.split(args)
        result = type(self).process(self, primitive, args, params, True)
        self.ties.add(primitive, params, values, tags, result)
        return result

    @override
    def __exit__(self, *error: Any) -> None:
        if self.ties is not None:
            del self.process  # a reference cycle, which would keep the log until the collector runs
        super().__exit__(*error)


class ForwardTrace(DerivativeTrace):
    """A tracer's tag is its tangent."""

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params, is_watched: bool = False) -> Any:
        # This is the hot path of forward mode, so `split` is inlined.
        watch = self.watch
        if primitive in self.watched and not is_watched and watch is not None:
            return watch.process(primitive, args, params)
        values, tangents, is_constant = [], [], True
        operands: list[Any] = []
        for x in args:
            tangent = None
            if type(x) is Tracer and x._owner is self:
                x, tangent = x._inner, x._tag
            values.append(x)
            tangents.append(tangent)
            if tangent is not None:
                is_constant = False
                operands.append(id(x))
            elif watch is not None:
                operands.append(x if type(x) is float64 else watch.keep(x))
        if is_constant or not primitive.differentiable:
            return self.constant(primitive, values, params)
        out, tangent = primitive.forward(values, tangents, params)
        if watch is not None:
            self.note(primitive, operands, params, out)
        if primitive.multiple:
            wrapped = [self.wrap(x, t) for x, t in zip(out, tangent, strict=True)]
            self.watch_for_ties(primitive, args, params, wrapped)
            return wrapped
        return self.wrap(out, tangent)

    def finish(self, outputs: Sequence[Array]) -> tuple[list[Array], list[Array | None]]:
        """The values and the tangents of the function's results."""
        values, tangents = self.split(outputs)
        if (log := self.ties) is not None and log.needs_replay(slots := log.slots(values, tangents)):
            tangents = log.resolve(slots, tangents, lambda replay: push_forward(replay, *log.leaves())[1])
        return values, tangents

    @override
    def parts(self, tracer: Tracer) -> tuple[str, ...]:
        return ("_inner",) if tracer._tag is None else ("_inner", "_tag")


def push_forward(
    f: Callable[..., Sequence[Array]], values: Sequence[Array], tangents: Sequence[Array | None], name: str = "jvp"
) -> tuple[list[Array], list[Array | None]]:
    """The results of `f`, a function from arrays to a list of arrays, and their tangents. `None` is a zero tangent."""
    with ForwardTrace(name) as trace:
        out = f(*[trace.wrap(x, t) for x, t in zip(values, tangents, strict=True)])
        return trace.finish([strip_ended(as_value(x)) for x in out])


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`f(*primals)` and its derivative along `tangents`, by forward mode; with `has_aux`, the auxiliary result too.

    >>> value, slope = fad.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    >>> print(value, slope)
    6.0 3.0
    """
    inputs = variables(primal_tuple(primals, "primals"), "jvp")
    directions = inputs.matching(primal_tuple(tangents, "tangents"), "tangents")
    with ForwardTrace("jvp") as trace, Watch(trace) as watch:
        tracers = watch.inputs(map(trace.wrap, inputs.values, directions), directions)
        out, aux = split_aux(on_copies(f, primals)(*inputs.traced(tracers)), has_aux)
        outputs = results(out, "jvp")
        _, tangents_out = trace.finish(watch.results(outputs.values))
    pair = outputs.value(), outputs.derivative(tangents_out)
    return (*pair, tree.map(to_user, aux)) if has_aux else pair
