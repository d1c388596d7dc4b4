"""Tracers, the traces that own them, and `bind`, which hands an operation to the newest trace among its operands."""

from __future__ import annotations

import enum
import itertools
import operator
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias

import numpy as np

from fad.core.errors import EscapeError
from fad.core.nans import check, watching

if TYPE_CHECKING:
    from fad.core.primitive import Primitive

Array: TypeAlias = Any
"""An ndarray, a NumPy scalar or a `Tracer`."""


class Kind(enum.Enum):
    """What a tracer stands for. It decides promotion, the meaning of `+=`, and what `isinstance` is told."""

    WEAK = "Python scalar"
    SCALAR = "NumPy scalar"
    ARRAY = "array"


WEAK, SCALAR, ARRAY = Kind.WEAK, Kind.SCALAR, Kind.ARRAY

_serials = itertools.count(1)
_latest = 0  # the serial of the trace that began last, in any thread

running: ContextVar[Trace | None] = ContextVar("running", default=None)
"""The innermost trace whose function is running."""

capturing: ContextVar[Trace | None] = ContextVar("capturing", default=None)
"""The trace that records every operation, even one with no operand of its own."""

sealing: ContextVar[Trace | None] = ContextVar("sealing", default=None)
"""The innermost trace whose function stands for many runs, or none, and so may not write to older arrays."""


class View(Protocol):
    def refresh(self, tracer: Tracer) -> None:
        """Bring `tracer` up to date with the array that it is a view of."""


class Tracer:
    """A name for the current value of a traced array.

    `value` is what the enclosing level sees, if the trace has such a thing, and `tag` is the trace's own note: a
    tangent, a place on the tape or a variable. A write replaces both, so whoever needs the present value later keeps
    `frozen(tracer)`, just as they would keep a copy of an ndarray. `fad.numpy` adds the array behaviour.
    """

    __slots__ = ("__dict__", "__weakref__", "_shape", "born", "dtype", "kind", "owner", "tag", "value", "viewing")

    shape: Any = property(operator.attrgetter("_shape"))  # not a slot, since setting it must reshape the array

    def __init__(self, trace: Trace, value: Array, tag: Any, shape: tuple[int, ...], dtype: Any) -> None:
        self.owner = trace  # not `trace`, which is a method of arrays
        self.value = value
        self.tag = tag
        self._shape = shape
        self.dtype = dtype
        self.kind = ARRAY if shape else SCALAR
        self.viewing: View | None = None
        self.born = _latest

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        """What `isinstance` is told, so that the user's checks take the branch that they take on plain values."""
        if self.kind is WEAK:
            return type(self.dtype.type(0).item())
        return np.ndarray if self.kind is ARRAY else self.dtype.type

    def become(self, new: Array) -> None:
        """Stand for `new`, which has the same type, from now on."""
        new = as_tracer(new, self.owner)
        self.owner, self.value, self.tag = new.owner, new.value, new.tag


class Trace:
    """One run of one transform. Use it as a context manager around the user's function."""

    carries_values = False
    """Whether `Tracer.value` is the tracer's own value, which it then acts as once the trace has ended."""

    def __init__(self, name: str) -> None:
        global _latest
        self.name = name
        self.serial = _latest = next(_serials)
        self.ended = False
        self.escape: Exception | None = None

    def process(self, primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
        """Apply a primitive to operands of which none belongs to a newer trace."""
        raise NotImplementedError

    def concrete(self, tracer: Tracer) -> Any:
        """The NumPy value of a boolean or integer tracer, for Python to branch on."""
        return concrete(tracer.value)

    def example(self, tracer: Tracer) -> Any:
        """A NumPy value that the tracer has in some run, with no guard; `None` if there is none at hand."""
        return example(tracer.value)

    def lift(self, x: Array) -> Tracer:
        """A tracer of this trace for `x`, which is plain or older, and will not change. Its tag is `None`."""
        return Tracer(self, x, None, x.shape, x.dtype)

    def parts(self, tracer: Tracer) -> tuple[str, ...]:
        """The attributes of a tracer that hold arrays."""
        return ("value",)

    def refuse(self, error: Exception) -> Exception:
        """Note an error that must fail this trace even if the user's code catches it."""
        self.escape = self.escape or error
        return error

    def __enter__(self) -> Self:
        self._running = running.set(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        running.reset(self._running)
        self.ended = True
        escape, self.escape = self.escape, None
        if escape is None or escape is error or not isinstance(error, Exception | None):
            return
        if error is None:
            escape.add_note("The function caught this error and went on, so its result cannot be trusted.")
        raise escape from error


CONSTANT = Trace("constant")
"""Owns the tracers that hold a plain value and may be written a traced one later."""
CONSTANT.serial, CONSTANT.ended, CONSTANT.carries_values = 0, True, True


def bind(primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
    top = None
    for arg in args:
        if type(arg) is Tracer:
            if arg.viewing is not None:
                arg.viewing.refresh(arg)
            if top is None or arg.owner.serial > top.serial:
                top = arg.owner
    if top is not None and top.ended:
        if top is CONSTANT:  # to the user these are plain arrays, so nothing records the operation
            return primitive.impl(*map(live, args), **params)
        return bind(primitive, [live(arg) for arg in args], params)
    scope = capturing.get()
    if scope is not None and not scope.ended and (top is None or scope.serial > top.serial):
        top = scope
    if top is not None:
        return top.process(primitive, args, params)
    result = primitive.impl(*args, **params) if params else primitive.impl(*args)
    if watching.get():
        check(primitive.name, args, result if primitive.multiple else [result])
    return result


def is_observed() -> bool:
    """Whether an operation on plain values must still go through `bind`, to be recorded or checked."""
    return capturing.get() is not None or watching.get()


def live(x: Array) -> Array:
    """`x` brought up to date, and without the traces that have ended."""
    while type(x) is Tracer:
        if x.viewing is not None:
            x.viewing.refresh(x)
        if not x.owner.ended:
            break
        if not x.owner.carries_values and x.tag is not None:
            raise EscapeError(
                f"a value that was traced by {x.owner.name} is used after {x.owner.name} has returned. "
                "Return it from the function instead of storing it outside"
            )
        x = x.value
    return x


def released(x: Array) -> Array:
    """`x` without the traces that have ended or have nothing to say about it: plain, if it truly is a constant."""
    x = live(x)
    while type(x) is Tracer and x.tag is None:
        x = live(x.value)
    return x


def frozen(x: Tracer) -> Tracer:
    """Another name for the present value of `x`, which later writes leave alone."""
    if x.viewing is not None:
        x.viewing.refresh(x)
    copy = Tracer(x.owner, x.value, x.tag, x.shape, x.dtype)
    copy.kind = x.kind
    return copy


def as_tracer(x: Array, trace: Trace = CONSTANT) -> Tracer:
    """A tracer of its own for `x`, of `trace` or a newer one. A plain `x` must not change afterwards."""
    if type(x) is not Tracer:
        return (CONSTANT if trace.ended else trace).lift(x)
    x = frozen(x)
    return x if trace.ended or x.owner.serial >= trace.serial else trace.lift(x)


def concrete(x: Array) -> Any:
    """The NumPy value of `x`. Under `jit` this records a guard, so call it on booleans and integers only."""
    x = released(x)
    return x.owner.concrete(x) if type(x) is Tracer else x


def example(x: Array) -> Any:
    x = released(x)
    return x.owner.example(x) if type(x) is Tracer else x


def known_value(x: Array) -> Any:
    """The NumPy value under the derivative traces of `x`, for display; `None` if it has no single one."""
    while type(x) is Tracer:
        if x.viewing is not None:
            x.viewing.refresh(x)
        if not x.owner.carries_values and x.tag is not None:
            return None
        x = x.value
    return x
