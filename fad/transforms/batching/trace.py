"""The interpreter behind `vmap`: each primitive's batching rule does the work of a loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from fad.core.arrays import Array
from fad.core.context import no_outer_writes_scope
from fad.core.primitive import FAILURES, Flags
from fad.core.staging import no_single_value
from fad.core.tracing import Trace, Tracer, bind, example, strip_ended
from fad.core.values import as_value
from fad.primitives.rules import Unmapped


class BatchTrace(Trace):
    """A tracer whose tag is `True` holds the whole batch in its value, along the first axis."""

    def __init__(self, size: int, name: str = "vmap", *, seals: bool = True) -> None:
        """It `seals` older arrays against writes, unless only derivatives are batched."""
        super().__init__(name)
        self.size, self._seals = size, seals

    def wrap(self, value: Any) -> Tracer:
        if type(value) is Unmapped:
            return self.lift(value.value)
        return Tracer(self, value, True, value.shape[1:], value.dtype)

    def split(self, values: Sequence[Array]) -> tuple[list[Array], Flags]:
        """The value of each, and whether it is mapped."""
        inner, mapped = [], []
        for x in values:
            mine = type(x) is Tracer and x._owner is self
            inner.append(x._inner if mine else x)
            mapped.append(mine and x._tag is not None)
        return inner, tuple(mapped)

    def process(self, primitive: Any, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
        values, mapped = self.split(args)
        wrap: Callable[[Any], Tracer]
        if True not in mapped:
            out, wrap = bind(primitive, values, params), self.lift
        elif primitive.batch is None:  # a guard
            raise self.refuse(no_single_value(f"under {self.name}"))
        else:
            try:
                out, wrap = primitive.batch(self.size, mapped, *values, **params), self.wrap
            except FAILURES as error:  # an `except` of the user's would send the members that did not fail its way too
                error.add_note(f"Under {self.name} one member's error stops them all. Test for it, and use fad.cond.")
                self.refuse(error)
                raise
        return [wrap(x) for x in out] if primitive.multiple else wrap(out)

    def example(self, tracer: Tracer) -> Any:
        batch = example(tracer._inner)
        return None if batch is None or not self.size else batch[0]

    def concrete(self, tracer: Tracer) -> Any:
        raise self.refuse(no_single_value(f"under {self.name}"))

    def __enter__(self) -> Self:
        self._token = no_outer_writes_scope.set(self if self._seals else no_outer_writes_scope.get())
        return super().__enter__()

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        no_outer_writes_scope.reset(self._token)
        super().__exit__(kind, error, traceback)


def run_batched(
    f: Callable[..., Sequence[Array]], size: int, mapped: Sequence[bool], values: Sequence[Array]
) -> tuple[list[Array], Flags]:
    """The results of `f`, a function from arrays to a list of arrays, and which of them have the batch axis."""
    with BatchTrace(size) as trace:
        out = f(*[trace.wrap(x) if m else x for x, m in zip(values, mapped, strict=True)])
        return trace.split([strip_ended(as_value(x)) for x in out])
