"""NumPy's names as `fad.numpy` offers them: each function also finds the tracers that NumPy's dispatch misses."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from fad.array.dispatch import call_override
from fad.array.operands import holds_tracer, operand
from fad.core.arrays import ArrayLike
from fad.core.overrides import find_override, has_override

_SUBMODULES = frozenset({"numpy.lib", "numpy.lib.stride_tricks"})
_HAVE_FILES = frozenset({"numpy.fft", "numpy.linalg"})  # fad.numpy has real modules for these, so they can be imported


def _function(original: Callable[..., Any]) -> Callable[..., Any]:
    # These need the override even with no traced argument: apply_along_axis's callback may close over a tracer.
    always = find_override(original).allocates or original is np.apply_along_axis

    @functools.wraps(original, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if always or holds_tracer(args) or holds_tracer(tuple(kwargs.values())):
            return call_override(original, args, kwargs)
        return original(*args, **kwargs)

    function.__module__ = "fad." + (original.__module__ or "numpy")  # where pickle finds it
    return function


def _with_arrays(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a ufunc or one of its methods, which see a tracer only if it is an argument itself."""
    return method(*[operand(x) if isinstance(x, list | tuple) and holds_tracer(x) else x for x in args], **kwargs)


class _Ufunc:
    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__, self.__doc__ = ufunc, ufunc.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _with_arrays(self.__wrapped__, *args, **kwargs)

    def at(self, a: ArrayLike, indices: Any, *values: ArrayLike) -> None:
        _with_arrays(functools.partial(self.__wrapped__.at, a, indices), *values)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        is_method = name in ("reduce", "accumulate", "reduceat", "outer")
        return functools.partial(_with_arrays, member) if is_method else member

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return drop_in, (self.__wrapped__,)


class _Concatenator:
    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        return call_override(type(self._original).__getitem__, (self._original, key), {})


@functools.cache
def drop_in(original: Any) -> Any:
    """The drop-in replacement for a function, ufunc or submodule of NumPy, or for `np.r_` or `np.c_`."""
    if isinstance(original, np.ufunc):
        return _Ufunc(original)
    if isinstance(original, ModuleType):
        module = ModuleType("fad." + original.__name__, original.__doc__)
        vars(module).update(__getattr__=functools.partial(forwarded, original), __dir__=original.__dir__)
        return module
    return _function(original) if callable(original) else _Concatenator(original)


@functools.cache
def forwarded(module: ModuleType, name: str) -> Any:
    """What `fad.numpy` offers for a name in NumPy or one of its submodules. Types and constants are NumPy's own."""
    if name.startswith("__") and name not in ("__all__", "__array_api_version__") and name not in module.__all__:
        raise AttributeError(name)
    member = getattr(module, name)
    if isinstance(member, ModuleType) and member.__name__ in _HAVE_FILES:
        return importlib.import_module(f"fad.{member.__name__}")
    if isinstance(member, ModuleType):
        return drop_in(member) if member.__name__ in _SUBMODULES else member
    is_overridden = callable(member) and not isinstance(member, type) and has_override(member)
    return drop_in(member) if is_overridden or isinstance(member, np.ufunc) or name in ("r_", "c_") else member


def drop_in_module(library: ModuleType) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of the module that mirrors `library`."""
    return functools.partial(forwarded, library), lambda: dir(library)
