"""Tracers, the traces that own them, and `bind`, which applies a primitive.

Transforms nest, so a tracer may wrap a tracer of an outer trace. Each trace has a serial number that increases with its
start time: the innermost trace is the newest, and handles an operation first.
"""

from __future__ import annotations

import enum
import itertools
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fad.core.arrays import Array
from fad.core.context import current_trace, debugging_nans, staging_scope
from fad.core.errors import EscapeError, NaNError
from fad.core.nans import origin
from fad.core.overrides import load_overrides

if TYPE_CHECKING:
    from fad.core.primitive import Primitive

if TYPE_CHECKING:  # `fad.array` gives a tracer these attributes at run time
    _ArrayInterface = np.ndarray[Any, Any]
else:
    _ArrayInterface = object


class Kind(enum.Enum):
    """The kind of value that a tracer represents. It decides type promotion, what `+=` does and `isinstance`."""

    WEAK = "Python scalar"
    SCALAR = "NumPy scalar"
    ARRAY = "array"


WEAK, SCALAR, ARRAY = Kind.WEAK, Kind.SCALAR, Kind.ARRAY

staging_observer: ContextVar[Callable[[Primitive, Sequence[Array], Any], None] | None] = ContextVar(
    "staging_observer", default=None
)
"""If set, it is called as `observer(primitive, args, result)` after each operation that is staged."""

_serials = itertools.count(1)
_latest = 0  # the serial of the trace that began last, in any thread


class Tracer(_ArrayInterface):
    """Takes the place of an array or a scalar while a function is traced. `fad.array` adds an ndarray's behaviour.

    A tracer is mutable, as an ndarray is: a write replaces `_inner` and `_tag`. Code that needs the current value
    later keeps `snapshot(tracer)`. All the fields are private to fad, so that user code finds an ndarray's only.
    """

    __slots__ = (
        *("__weakref__", "_born", "_inner", "_kind", "_layout", "_may_alias", "_owner", "_read_only", "_shape"),
        *("_bounds", "_holds_ints", "_is_int", "_square", "_tag", "_version", "_view", "dtype"),
    )

    dtype: np.dtype[Any]
    _owner: Trace
    _inner: Any
    """The value that the enclosing trace sees: an array, an older tracer, or `None` under a staging trace."""
    _tag: Any
    """The owning trace's data, such as a tangent or a `Var`. `None` means that the value is constant in that trace."""
    _kind: Kind
    _born: int
    """The newest trace's serial when the array was created. It shows whether that was inside or outside a trace."""
    _view: Any
    """For a view, the `fad.array.views.View` that reads it from its parent; otherwise `None`."""
    _version: int
    """The number of writes so far. Views recompute their values when it changes."""
    _layout: Any
    """The strides that NumPy would have used; see `fad.array.layout`."""
    _may_alias: Sequence[weakref.ref[Tracer]]
    """The arrays that might share memory with this one in NumPy, where an unknown layout leaves that undecided."""
    _read_only: bool
    _bounds: tuple[int, int]
    """For a Python int, the least and the greatest value that it may have. It is unset where nothing is known."""
    _is_int: Callable[[], bool]
    """Set on a float scalar that may stand for a Python int; see `fad.array.mixed`."""
    _holds_ints: Callable[[], bool] | None
    """The same, for a float array that was made of such scalars."""
    _square: Callable[[], Array] | None
    """For a result of `abs` or `norm`, computes its square without the square root; see `fad.array.squares`."""

    shape: Any = property(operator.attrgetter("_shape"))  # not a slot, since setting it must reshape the array

    def __init__(self, trace: Trace, value: Any, tag: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._owner = trace
        self._inner = value
        self._tag = tag
        self._shape = shape
        self.dtype = dtype
        self._kind = ARRAY if shape else SCALAR
        self._born = _latest
        self._view = self._layout = self._square = self._holds_ints = None
        self._version = 0
        self._may_alias = ()
        self._read_only = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The class that `isinstance` sees, so that type checks in user code behave as they do on plain values."""
        if self._kind is WEAK:
            return type(self.dtype.type(0).item())
        return np.ndarray if self._kind is ARRAY else self.dtype.type

    def _become(self, new: Array) -> None:
        """Replace this tracer's value in place with `new`, which has the same shape and dtype."""
        new = as_tracer(new, self._owner)
        self._owner, self._inner, self._tag = new._owner, new._inner, new._tag


class Trace:
    """One run of one transform. Use it as a context manager around the user's function."""

    carries_values = False
    """Whether a tracer's `_inner` is its actual value, as under `grad`. If so, it stays usable after the trace ends."""
    is_speculative = False
    """Whether it may run its statement again. It then answers for outer values too, when Python branches on them."""
    follows_constants = False
    """Whether it should see the operations on its tracers even if their tag is `None`."""

    def __init__(self, name: str) -> None:
        global _latest
        self.name = name
        self.serial = _latest = next(_serials)
        self.ended = False
        self.escape: Exception | None = None
        self.at_exit: list[Callable[[], None]] = []
        """Called once the trace has ended, to make objects that outlive it plain again."""

    def process(self, primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
        """Apply a primitive. This trace is the innermost one among the operands' traces."""
        raise NotImplementedError

    def concrete(self, tracer: Tracer) -> Any:
        """The NumPy value of a boolean or integer tracer, for Python to branch on."""
        return concrete(tracer._inner)

    def example(self, tracer: Tracer) -> Any:
        """A NumPy value that the tracer takes in some run, or `None` if none is available. It records no guard."""
        return example(tracer._inner)

    def lift(self, x: Array) -> Tracer:
        """Wrap `x` as a constant of this trace, with tag `None`. `x` is plain or an outer tracer, and never mutated."""
        return Tracer(self, x, None, x.shape, x.dtype)

    def parts(self, tracer: Tracer) -> tuple[str, ...]:
        """The attributes of a tracer that hold arrays."""
        return ("_inner",)

    def refuse(self, error: Exception) -> Exception:
        """Record an error that must fail this trace even if user code catches it. Returns it, for raising."""
        self.escape = self.escape or error
        return error

    def escaped(self) -> BaseException:
        """The error for using one of its tracers after it has ended."""
        return EscapeError(
            f"a value that was traced by {self.name} is used after {self.name} has returned. "
            "Return it from the function instead of storing it outside"
        )

    def enclosing(self) -> Trace | None:
        """The trace that was running when this one, which is running, began."""
        return self._running.old_value if isinstance(self._running.old_value, Trace) else None

    def __enter__(self) -> Self:
        load_overrides()
        self._running = current_trace.set(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        current_trace.reset(self._running)
        self.ended = True
        while self.at_exit:
            self.at_exit.pop()()
        escape, self.escape = self.escape, None
        if escape is None or escape is error or not isinstance(error, Exception | None):
            return
        if error is None:
            escape.add_note("The function caught this error and went on, so its result cannot be trusted.")
        raise escape from error


CONSTANT = Trace("constant")
"""Owns the tracers that hold a plain value, but into which a traced value may be written later."""
CONSTANT.serial, CONSTANT.ended, CONSTANT.carries_values = 0, True, True


def now() -> int:
    """The `_born` of a tracer that is made now."""
    return _latest


def tick() -> int:
    """A serial that is later than the `_born` of every tracer so far."""
    global _latest
    serial = _latest = next(_serials)
    return serial


def bind(primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
    """Apply a primitive: hand it to the innermost trace among the operands and the staging scope, or else run it."""
    top = None
    for arg in args:
        if type(arg) is Tracer:
            if arg._view is not None:
                arg._view.refresh(arg)
            if top is None or arg._owner.serial > top.serial:
                top = arg._owner
    if top is not None and top.ended:
        if top is CONSTANT:  # to the user these are plain arrays, so nothing records the operation
            return primitive.impl(*map(strip_ended, args), **params)
        return bind(primitive, [strip_ended(arg) for arg in args], params)
    scope = staging_scope.get()
    if scope is not None and not scope.ended and (top is None or scope.serial >= top.serial):
        result = scope.process(primitive, args, params)
        if (observer := staging_observer.get()) is not None:
            observer(primitive, args, result)
        return result
    if top is not None:
        return top.process(primitive, args, params)
    result = primitive.impl(*args, **params) if params else primitive.impl(*args)
    if debugging_nans.get() and (message := primitive.explain_nan(args, result if primitive.multiple else [result])):
        raise NaNError(message, origin())
    return result


def is_observed() -> bool:
    """Whether an operation on plain values must still go through `bind`, to be recorded or checked."""
    return staging_scope.get() is not None or debugging_nans.get()


def strip_ended(x: Array) -> Array:
    """Unwrap tracers whose trace has ended, refreshing views on the way. Raises if a tracer leaked from its trace."""
    while type(x) is Tracer:
        if x._view is not None:
            x._view.refresh(x)
        if not x._owner.ended:
            break
        if not x._owner.carries_values and x._tag is not None:
            raise x._owner.escaped()
        x = x._inner
    return x


def strip_constant(x: Array) -> Array:
    """Unwrap tracers whose trace has ended or whose tag is `None`. A value constant in every trace comes out plain."""
    x = strip_ended(x)
    while type(x) is Tracer and x._tag is None:
        x = strip_ended(x._inner)
    return x


def snapshot(x: Tracer) -> Tracer:
    """A new tracer with the current value of `x`, which later writes to `x` do not affect. No data is copied."""
    if x._view is not None:
        x._view.refresh(x)
    copy = Tracer(x._owner, x._inner, x._tag, x.shape, x.dtype)
    copy._kind = x._kind
    return copy


def as_tracer(x: Array, trace: Trace = CONSTANT) -> Tracer:
    """A new tracer for `x`, belonging to `trace` or to a newer one. A plain `x` must not be mutated afterwards."""
    if type(x) is not Tracer:
        return (CONSTANT if trace.ended else trace).lift(x)
    x = snapshot(x)
    return x if trace.ended or x._owner.serial >= trace.serial else trace.lift(x)


def concrete(x: Array) -> Any:
    """The NumPy value of `x`. Under `jit` this records a guard, so call it on booleans and integers only."""
    x = strip_constant(x)
    if type(x) is not Tracer:
        return x
    if (scope := staging_scope.get()) is not None and scope.is_speculative and scope.serial > x._owner.serial:
        x = scope.lift(x)
    return x._owner.concrete(x)


def example(x: Array) -> Any:
    """A NumPy value that `x` takes in some run, or `None` if none is available. It records no guard."""
    x = strip_constant(x)
    return x._owner.example(x) if type(x) is Tracer else x


def known_value(x: Array) -> Any:
    """The primal NumPy value of `x`, for display; `None` if it has no single value, as when staged or batched."""
    while type(x) is Tracer:
        if x._view is not None:
            x._view.refresh(x)
        if not x._owner.carries_values and x._tag is not None:
            return None
        x = x._inner
    return x
