"""The interpreter behind `vmap`: each primitive's batching rule does the work of a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, Self

from typing_extensions import override

from fad.core.arrays import Array
from fad.core.context import no_outer_writes_scope, staging_scope
from fad.core.primitive import FAILURES, Flags, Params, Primitive
from fad.core.staging import no_single_value
from fad.core.tracing import Trace, Tracer, bind, concrete, example, strip_ended
from fad.core.values import as_value
from fad.primitives.rules import Unmapped


class BatchTrace(Trace):
    """A tracer whose tag is `True` holds the whole batch in its value, along the first axis."""

    def __init__(self, size: int, name: str = "vmap", *, forbids_outer_writes: bool = True) -> None:
        """Writes to arrays made outside the trace are errors, which is unnecessary if only derivatives are batched."""
        super().__init__(name)
        self.size, self._forbids_outer_writes = size, forbids_outer_writes
        self._is_in_body = no_outer_writes_scope.get() is not None
        self.divergence: Array | None = None
        """The batch of a value that Python needed, and that differs between the members."""

    def wrap(self, value: Any) -> Tracer:
        """A tracer for one member of a batch, which has the batch axis first unless it is marked `Unmapped`."""
        if type(value) is Unmapped:
            return self.lift(value.value)
        return Tracer(self, value, True, value.shape[1:], value.dtype)

    def split(self, values: Sequence[Array]) -> tuple[list[Array], Flags]:
        """The value of each, and whether it is mapped."""
        inner, mapped = [], []
        for x in values:
            if type(x) is Tracer and x._owner is self:
                inner.append(x._inner)
                mapped.append(x._tag is not None)
            else:
                inner.append(x)
                mapped.append(False)
        return inner, tuple(mapped)

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        values, mapped = self.split(args)
        if True not in mapped:
            out = bind(primitive, values, params)
            return list(map(self.lift, out)) if primitive.multiple else self.lift(out)
        if (rule := primitive.batch) is None:  # a guard, which needs one value for the whole batch
            raise self.refuse(no_single_value(f"under {self.name}"))
        try:
            out = rule(self.size, mapped, *values, **params)
        except FAILURES as error:  # if the user caught it, every member would take the `except` path
            error.add_note(f"Under {self.name} one member's error stops them all. Test for it, and use fad.cond.")
            self.refuse(error)
            raise
        return list(map(self.wrap, out)) if primitive.multiple else self.wrap(out)

    @override
    def example(self, tracer: Tracer) -> Any:
        batch = example(tracer._inner)
        return None if batch is None or not self.size else batch[0]

    @override
    def concrete(self, tracer: Tracer) -> Any:
        """The value that all members share, as they do for a check of the arguments. Under `jit` that is guarded."""
        batch = tracer._inner
        if self.size and not self.ended and (staging_scope.get() is None or not self._is_in_body):
            self.divergence = batch
            alike: Any = (batch == batch[0]).all()
            if example(alike) and concrete(alike):
                self.divergence = None
                return concrete(batch[0])
        raise self.refuse(no_single_value(f"under {self.name}"))

    @override
    def __enter__(self) -> Self:
        self._token = no_outer_writes_scope.set(self if self._forbids_outer_writes else no_outer_writes_scope.get())
        return super().__enter__()

    @override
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
