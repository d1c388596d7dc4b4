"""Turning a tracer into a Python or NumPy value: allowed where no derivative is lost, and otherwise an error."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array.operands import converted
from fad.array.shared_memory import export_memory, is_placeholder
from fad.core.arrays import Array
from fad.core.context import active_stager
from fad.core.errors import EscapeError, user_frame
from fad.core.ir import type_of
from fad.core.numerals import remember
from fad.core.sites import FINE
from fad.core.tracing import ARRAY, WEAK, Trace, Tracer, concrete, known_value, snapshot, strip_constant
from fad.primitives.checks import can_branch_on

_AS_ARRAY = (
    "a traced value is turned into a plain NumPy array (by np.array, np.asarray, a write into a plain array, or a "
    "library), which would drop its derivative. Use `import fad.numpy as np`, np.stack or np.zeros_like(x); give a "
    "routine that cannot be traced a fad.custom_jvp; or use fad.stop_gradient(x) if no derivative is wanted"
)
_AS_NUMBER = (
    "a traced value is turned into a Python number (by float(), a math function, or a write into a plain array), "
    "which would drop its derivative. Leave it as it is and use NumPy's functions; make arrays with "
    "np.zeros_like(x) or fad.numpy.zeros; print it with an f-string; or return it with has_aux=True"
)


def _value(x: Array, message: str) -> Any:
    value = strip_constant(x)
    if type(value) is Tracer and value.dtype.kind in "fc":
        raise value._owner.refuse(EscapeError(message))
    return concrete(value)


def plain_array(x: Tracer, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
    """`np.asarray(x)`. Unless `copy` is set, a write to the result either updates `x` or raises."""
    if not copy and is_placeholder(x):
        return np.asarray(export_memory(x), dtype)
    is_integral = dtype is not None and np.dtype(dtype).kind in "biu"  # as in `counts[:] = x`, which has no derivative
    array = np.array(_value(converted(x, np.dtype(dtype)) if is_integral else x, _AS_ARRAY), dtype)
    array.flags.writeable = bool(copy) or x._owner.ended
    return array


def _single(x: Any) -> Any:
    if x.size != 1:
        raise TypeError("only size-1 arrays can be converted to Python scalars")
    return x.reshape(()) if x.shape else x


def to_float(x: Tracer) -> float:
    return float(_value(_single(x), _AS_NUMBER))


def to_complex(x: Tracer) -> complex:
    return complex(_value(_single(x), _AS_NUMBER))


def to_bool(x: Tracer) -> bool:
    if x.size != 1:
        raise ValueError("The truth value of an array with more or less than one element is ambiguous")
    return bool(concrete(converted(x, np.bool_)))


def to_int(x: Tracer) -> int:
    """`int(x)`. Truncation is piecewise constant, so no derivative is lost."""
    x = _single(x)
    value = known_value(x)
    if value is not None:
        whole = int(value)
        if x.dtype.kind != "c" and abs(whole) < 2**63 and (x.dtype.kind != "f" or abs(whole) >= FINE):
            concrete(converted(x, np.int64))  # so that a derivative that is watching sees the branch
        return whole
    if x.dtype.kind == "f" and not np.abs(converted(x, np.float64)) < 2.0**63:
        error = OverflowError("cannot convert a NaN, an infinity or a huge float to an integer")
        raise x._owner.refuse(error)  # plain code raises another error, or none, so `jit` must run it uncompiled
    return int(concrete(converted(x, np.int64) if x.dtype.kind == "f" else x))


def to_index(x: Tracer) -> int:
    if x.shape or not (x.dtype.kind in "iu" or (x.dtype.kind == "b" and x._kind is WEAK)):
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    return int(concrete(x))


def is_hashing() -> bool:
    """Whether the running code is a `__hash__` method, such as packages use to find a result in a cache."""
    return (frame := user_frame()) is not None and frame.f_code.co_name == "__hash__"


def identity_of(x: Tracer) -> bytes:
    """Bytes that stand for the present value of `x` in a hash. An equal value may have another derivative."""
    now = snapshot(x)
    known = vars(now._owner).setdefault("hashed", {})  # it keeps each value alive, so that no `id` is used again
    known.setdefault(key := (now._owner.serial, id(now._inner), id(now._tag)), now)
    return repr(key).encode()


def to_hash(x: Tracer) -> int:
    """`hash(x)`. Refused for traced floats: equal values would share a dict entry, though their derivatives differ."""
    if x._kind is ARRAY:
        raise TypeError("unhashable type: 'numpy.ndarray'")
    return hash(_value(x, "a traced float is used as a key of a dict, a set or a cache. Remove the cache"))


class _Shown(str):
    """The text of a traced number. It may be displayed, but `float()` refuses it, as that would drop the derivative."""

    owner: Trace

    def __float__(self) -> float:
        if not self.owner.ended:
            raise self.owner.refuse(EscapeError("a traced value is read back from its text. Keep the number itself"))
        return float(str.__str__(self))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return str, (str.__str__(self),)


def _value_for_text(x: Tracer) -> Any:
    value = known_value(x)
    if value is None and not x.shape and x.dtype.kind in "biu" and not x._owner.ended and can_branch_on(x):
        value = concrete(x)  # the text may be a key or a name, as in `weights[f"layer{i}"]`
    if value is None and (stager := active_stager.get()) is not None:
        stager.formatting()
    return value.item() if value is not None and x._kind is WEAK else value


def to_text(x: Tracer, spec: str = "") -> str:
    value = _value_for_text(x)
    if value is not None and (spec or x.shape or x.dtype.kind != "f" or type(strip_constant(x)) is not Tracer):
        return remember(format(value, spec), [x])
    text = _Shown(f"Traced<{type_of(x)}>" if value is None else format(value))
    text.owner = x._owner
    return remember(text, [x])


def to_repr(x: Tracer) -> str:
    value = _value_for_text(x)
    if value is None:
        return remember(f"Traced<{type_of(x)}>", [x])
    is_bare = x._owner.ended or (not x.shape and x.dtype.kind in "biu")
    return remember(repr(value) if is_bare else f"Traced<{value!r}>", [x])


def reduce_for_pickle(x: Tracer, protocol: Any) -> tuple[Any, ...]:
    return np.array, (plain_array(x, copy=True),)
