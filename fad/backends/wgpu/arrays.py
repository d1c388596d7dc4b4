"""Arrays on the device. An element takes whole 32-bit words there, so one that is smaller is widened."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from fad.backends.on_device import OnDevice, on_host
from fad.backends.wgpu.device import WORD, Span, the_device
from fad.core import tree
from fad.core.arrays import ArrayLike
from fad.core.errors import BackendError, MutationError
from fad.core.ir import Type, type_of
from fad.core.values import PYTHON_SCALARS, as_value, is_number

_SINGLE = {np.dtype(np.float64): "float32", np.dtype(np.complex128): "complex64"}


def is_double(dtype: np.dtype[Any]) -> bool:
    return dtype in _SINGLE


def refuse_double(type: Type) -> None:
    if is_double(type.dtype):
        single = _SINGLE[type.dtype]
        raise BackendError(
            f"the GPU computes in float32, but got a {type.dtype} array of shape {type.shape}. "
            f"Cast it to {single}: x.astype(np.{single})"
        )


def width(dtype: np.dtype[Any]) -> int:
    """The number of 32-bit words that an element takes on the device."""
    return -(-dtype.itemsize // WORD)


def to_words(x: ArrayLike) -> np.ndarray:
    flat = np.require(np.asarray(x), requirements=["C", "A"]).reshape(-1)
    return flat.view(f"u{min(flat.itemsize, WORD)}").astype(np.uint32, copy=False)


def from_words(words: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    return words.astype(f"u{min(dtype.itemsize, WORD)}", copy=False).view(dtype)


class DeviceArray(OnDevice, NDArrayOperatorsMixin):
    """An array in the GPU's memory, which never changes. Outside `jit`, NumPy and the operators work on a copy."""

    __slots__ = ("_memory", "dtype", "shape")

    backend = "wgpu"

    def __init__(self, memory: Any, type: Type) -> None:
        self._memory = memory
        self.shape, self.dtype = type

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an array on the GPU cannot be read without a copy")
        (words,) = the_device().read([Span(self._memory, 0, self.size * width(self.dtype))])
        return np.asarray(from_words(words, self.dtype).reshape(self.shape), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if DeviceArray in map(type, inputs[:1] if method == "at" else options.get("out", ())):
            raise MutationError("an array on the GPU never changes. Write x = x + y, not x += y")
        return getattr(ufunc, method)(*map(on_host, inputs), **{name: on_host(x) for name, x in options.items()})

    def item(self) -> Any:
        return np.asarray(self).item()

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self), spec) if spec else repr(self)

    def __repr__(self) -> str:
        return f"DeviceArray({type_of(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _uploaded, (np.asarray(self),)


def memory_of(x: Any) -> Any:
    """The GPU buffer of a device array, or a new one that holds a NumPy array."""
    return x._memory if type(x) is DeviceArray else the_device().upload(to_words(x))


def _uploaded(x: Any) -> DeviceArray:
    return DeviceArray(memory_of(x), type_of(x))


def to_device(pytree: Any) -> Any:
    """Copy a pytree's arrays to the GPU, for functions compiled with `jit(f, backend="wgpu")`.

    If any argument of such a function is on the device, its results stay there. `np.asarray` or `float` brings one
    back. Python numbers and other leaves are returned as they are.

    >>> x = fad.to_device(np.arange(3, dtype=np.float32))
    >>> y = fad.jit(lambda x: 2 * x, backend="wgpu")(x)
    >>> y, np.asarray(y)
    (DeviceArray(f32[3]), array([0., 2., 4.], dtype=float32))
    """

    def move(x: Any) -> Any:
        if not is_number(x) or type(x) in PYTHON_SCALARS:
            return x
        refuse_double(type_of(x))
        return _uploaded(as_value(x))

    return tree.map(move, pytree)
