"""What every override does first: convert its arguments to arrays, promote them as NumPy does, and normalise axes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any, SupportsIndex

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from fad.array.checked import require_fit
from fad.array.holders import TRACED
from fad.array.subclasses import call_member, is_subclass, may_wrap_tracers, wrapped_by
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import UnsupportedError
from fad.core.tracing import WEAK, Tracer
from fad.core.tree import WRAPPERS, unwrap
from fad.core.values import PYTHON_SCALARS, SubclassTracer, as_value, class_of, data_of, set_holder_test
from fad.primitives.elementwise import as_dtype
from fad.primitives.movement import Shape, concatenate, reshaped

_PLAIN = frozenset({np.ndarray, np.float64, type(None), *PYTHON_SCALARS})
_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}


class Flat:
    """The base of a traced array's `.flat`, which is an operand although it is not a tracer."""

    copy: Any


def holds_tracer(x: Any) -> bool:
    """Whether `x` is a tracer, another library's array that holds one, or a nested list or tuple with either."""
    if type(x) in WRAPPERS:
        return unwrap(x) is not x
    if (kind := type(x)) is Tracer or kind in _PLAIN:
        return kind is Tracer
    if issubclass(kind, list | tuple):
        return any(map(holds_tracer, x))
    return may_wrap_tracers(kind) and (kind is SubclassTracer or wrapped_by(x) == TRACED)


set_holder_test(lambda x: may_wrap_tracers(type(x)) and holds_tracer(x))


def element(x: Any) -> Array:
    """An item of a nested list. NumPy takes one with no axes as a number, which a quantity, say, converts for."""
    is_own = may_wrap_tracers(type(x)) and type(getattr(class_of(x), "__float__", None)) is FunctionType
    if is_own and not getattr(x, "shape", ()) and getattr(x, "dtype", np.dtype(float)).kind == "f":
        return operand(call_member(x, "__float__"))
    return operand(x)


def operand(x: ArrayLike) -> Array:
    """`np.asarray` for an override: a tracer as it is, and a nested list with tracers in it as one traced array."""
    if type(x) is Tracer:
        return x
    if type(x) not in _PLAIN and is_subclass(type(x)):
        return data_of(x) if type(x) is SubclassTracer else as_value(data_of(x))
    if not holds_tracer(x):
        return x.copy() if isinstance(x, Flat) else as_value(x)
    if type(x) in WRAPPERS:
        return unwrap(x)
    if not isinstance(x, list | tuple):
        return operand(call_member(x, "__array__")) if hasattr(type(x), "__array__") else as_value(x)
    parts = [part if type(part) is Tracer else element(part) for part in x]
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError("setting an array element with a sequence. The requested array has an inhomogeneous shape")
    dtype = np.result_type(*{part.dtype for part in parts})
    return concatenate(*[converted(block, dtype) for block in _blocks(parts)], axis=0)


def _blocks(parts: Sequence[Any]) -> Iterator[Array]:
    """The parts, each with a new first axis. Consecutive rows of one array, from `rows_of`, make one block."""

    def run_of(numbered: tuple[int, Any]) -> Any:
        k, x = numbered
        view = x._view if type(x) is Tracer else None
        return None if view is None or view.row is None else (id(view._parent), view.row - k)

    for run, group in itertools.groupby(enumerate(parts), run_of):
        members = [x for _, x in group]
        if run is None:
            yield from [reshaped(x, (1, *x.shape)) for x in members]
        else:
            first = members[0]._view
            yield first._parent[first.row : first.row + len(members)]


def weak_type(x: Any) -> type | None:
    """The type of a Python scalar, traced or not, else `None`. It is weak: it adopts the other operand's precision."""
    if type(x) is Tracer:
        return _PYTHON_TYPES[x.dtype.kind] if x._kind is WEAK else None
    return type(x) if type(x) in PYTHON_SCALARS else None


def result_type(*xs: Any) -> np.dtype[Any]:
    """`np.result_type` of values and dtypes, without looking at any value."""
    return np.result_type(*[weak() if (weak := weak_type(x)) else x.dtype if type(x) is Tracer else x for x in xs])


def converted(x: ArrayLike, dtype: DTypeLike) -> Array:
    """`x` as an operand of the given dtype."""
    if type(x) in PYTHON_SCALARS:
        scalar: ArrayLike = np.dtype(dtype).type(x)
        return scalar
    x = operand(x)
    if type(x) is Tracer:
        if x._kind is WEAK and x.dtype.kind == "i" and x.dtype != dtype and np.dtype(dtype).kind in "iu":
            require_fit(x, np.dtype(dtype))
        return as_dtype(x, dtype)
    return x if x.dtype == dtype else x.astype(dtype)


def promoted(*xs: ArrayLike) -> list[Array]:
    """The operands in their common dtype, with Python scalars weak."""
    xs = tuple([x if weak_type(x) else operand(x) for x in xs])
    dtype = result_type(*xs)
    return [converted(x, dtype) for x in xs]


def promoted_arrays(*xs: ArrayLike) -> list[Array]:
    """The operands in their common dtype, for functions that make arrays of Python scalars first."""
    arrays = [operand(x) for x in xs]
    dtype = np.result_type(*{x.dtype for x in arrays})
    return [converted(x, dtype) for x in arrays]


def inexact(x: ArrayLike) -> Array:
    """The operand, as float64 if it holds integers or booleans."""
    x = operand(x)
    return x if x.dtype.kind in "fc" else converted(x, np.float64)


def check_cast(source: np.dtype[Any], target: DTypeLike, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"Cannot cast array data from {source!r} to {np.dtype(target)!r} by the rule {casting!r}")


def one_axis(axis: SupportsIndex, ndim: int) -> int:
    return normalize_axis_index(operator.index(axis), ndim)


def sorted_axes(axis: Any, ndim: int) -> Shape:
    """An axis, several, or `None` for all, as sorted non-negative numbers."""
    if axis is None:
        return tuple(range(ndim))
    return (one_axis(axis, ndim),) if type(axis) is int else tuple(sorted(normalize_axis_tuple(axis, ndim)))


def as_shape(shape: Any) -> Shape:
    """A length or a sequence of lengths, as a tuple of Python ints."""
    lengths: Sequence[Any] = shape if isinstance(shape, list | tuple) or np.ndim(shape) else (shape,)
    return tuple([operator.index(n) for n in lengths])


def unsupported(
    what: str, remedy: str = "Leave it out, or give the call a derivative with fad.custom_jvp"
) -> UnsupportedError:
    """The error to raise for something that fad cannot trace."""
    return UnsupportedError(f"{what} is not supported on traced arrays. {remedy}")


def numeric_dtype(dtype: DTypeLike | None) -> np.dtype[Any]:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise unsupported(f"converting to dtype {dtype}", "Keep traced values numeric")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def check_device(device: object) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')
