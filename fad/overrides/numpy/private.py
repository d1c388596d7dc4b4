"""NumPy's private compiled helpers, which its Python source reaches when that runs hooked for a foreign array."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from fad.array.foreign import wrap_result
from fad.array.operands import holds_tracer, operand, result_type, weak_type
from fad.capture.runtime.callees import resolve
from fad.capture.runtime.libraries import array_method, library_call
from fad.core.arrays import Array
from fad.core.errors import FadError
from fad.core.overrides import implements, intercepts

_COMPILED = importlib.import_module("numpy._core._multiarray_umath")


@implements(_COMPILED.clip)
def _clip(x: Array, lower: Array, upper: Array) -> Array:
    return np.clip(x, lower, upper)


def _converted(x: Any) -> Array:
    return operand(x) if holds_tracer(x) else np.asarray(x)


class _ArrayConverter:
    """Converts the arguments of a function to arrays, and gives its result the class of one of them."""

    def __init__(self, *objects: Any) -> None:
        self._objects = objects
        self.scalar_input = tuple([not isinstance(x, np.ndarray) and not _converted(x).ndim for x in objects])

    def __len__(self) -> int:
        return len(self._objects)

    def __getitem__(self, position: int) -> Any:
        return self.as_arrays()[position]

    def as_arrays(self, *, subok: bool = True, pyscalars: str = "convert_if_no_array") -> tuple[Any, ...]:
        keeps = pyscalars == "preserve" or (pyscalars != "convert" and not all(map(weak_type, self._objects)))
        convert = resolve(np.asanyarray if subok else np.asarray)
        return tuple([x if keeps and weak_type(x) else convert(x) for x in self._objects])

    def result_type(self, *, extra_dtype: Any = None, ensure_inexact: bool = False) -> np.dtype[Any]:
        arrays = self.as_arrays(subok=False, pyscalars="preserve")
        return result_type(*arrays, *[extra_dtype] * (extra_dtype is not None), *[0.0] * ensure_inexact)

    def wrap(self, array: Any, /, to_scalar: bool | None = None) -> Any:
        is_scalar = not _converted(array).ndim and (all(self.scalar_input) if to_scalar is None else to_scalar)
        return wrap_result(self._objects, array, is_scalar)


intercepts(_COMPILED._array_converter)(
    library_call(_COMPILED._array_converter, lambda f, args, kwargs: _ArrayConverter(*args), views=True)
)


def _on_converted(x: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    converter = _ArrayConverter(x)
    return converter.wrap(array_method(name)(converter.as_arrays(subok=False)[0], *args, **kwargs), to_scalar=False)


def _own_method(x: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`np.take` and its like call the argument's own method, unless it has none that takes NumPy's arguments."""
    if (method := resolve(getattr)(x, name, None)) is not None:
        try:
            return resolve(method)(*args, **kwargs)
        except TypeError as error:
            if isinstance(error, FadError):
                raise
    return _on_converted(x, name, *args, **kwargs)


for _name, _function in {"_wrapfunc": _own_method, "_wrapit": _on_converted}.items():  # compiled since NumPy 2.6
    if _original := getattr(_COMPILED, _name, None):
        _route = lambda f, args, kwargs, function=_function: function(*args, **kwargs)
        intercepts(_original)(library_call(_original, _route, views=True))
