"""Forward mode. Each tracer carries its tangent, which is computed along with its value, so nothing is recorded."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from typing_extensions import override

from fad.core import tree
from fad.core.arrays import Array
from fad.core.primitive import Params, Primitive
from fad.core.tracing import Trace, Tracer, as_tracer, bind, strip_ended
from fad.core.values import as_value, is_inexact
from fad.primitives.linalg.spectra import mark_ambiguous
from fad.primitives.linalg.ties import DECOMPOSITIONS
from fad.transforms.arguments import on_copies, primal_tuple, results, split_aux, to_user, variables
from fad.transforms.autodiff.ties import TieLog, possible_tie


class DerivativeTrace(Trace):
    """The base of the derivative traces. A tracer carries its value, and its tag is `None` if its derivative is 0."""

    carries_values = True
    ties: TieLog | None = None
    """The operations since a decomposition with tied values, if there has been one."""

    def wrap(self, value: Array, tag: Any) -> Any:
        """A tracer for a floating value. Integers and booleans have no derivative, and are returned as they are."""
        return Tracer(self, value, tag, value.shape, value.dtype) if is_inexact(value) else value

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

    def _logged(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        assert self.ties is not None
        if primitive is mark_ambiguous and self.ties.can_branch:
            return [as_tracer(x, self) for x in args[:2]]
        primitive = primitive.recorded_as  # the log keeps the operands, so none may be overwritten
        values, tags = self.split(args)
        result = type(self).process(self, primitive, args, params)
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
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        values, tangents = self.split(args)
        if not primitive.differentiable or all(t is None for t in tangents):
            return self.constant(primitive, values, params)
        out, tangent = primitive.forward(values, tangents, params)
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
    with ForwardTrace("jvp") as trace:
        out, aux = split_aux(on_copies(f, primals)(*inputs.traced(map(trace.wrap, inputs.values, directions))), has_aux)
        outputs = results(out, "jvp")
        _, tangents_out = trace.finish(outputs.values)
    pair = outputs.value(), outputs.derivative(tangents_out)
    return (*pair, tree.map(to_user, aux)) if has_aux else pair
