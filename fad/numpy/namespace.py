"""NumPy's names as `fad.numpy` offers them: each function also finds the tracers that NumPy's dispatch misses."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from fad.core.twins import TWINS
from fad.numpy.constructors import CONSTRUCTORS
from fad.numpy.dispatch import call_twin
from fad.numpy.operands import holds_tracer, operand

_SUBMODULES = frozenset({"numpy.linalg", "numpy.fft", "numpy.lib", "numpy.lib.stride_tricks"})


def _function(original: Callable[..., Any]) -> Callable[..., Any]:
    always = original in CONSTRUCTORS or original is np.apply_along_axis  # whose function may close over a tracer

    @functools.wraps(original, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if always or holds_tracer(args) or holds_tracer(tuple(kwargs.values())):
            return call_twin(original, args, kwargs)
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

    def at(self, a: Any, indices: Any, *values: Any) -> None:
        _with_arrays(functools.partial(self.__wrapped__.at, a, indices), *values)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        is_method = name in ("reduce", "accumulate", "reduceat", "outer")
        return functools.partial(_with_arrays, member) if is_method else member

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _stand_in, (self.__wrapped__,)


class _Concatenator:
    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        return call_twin(type(self._original).__getitem__, (self._original, key), {})


@functools.cache
def _stand_in(original: Any) -> Any:
    if isinstance(original, np.ufunc):
        return _Ufunc(original)
    if isinstance(original, ModuleType):
        module = ModuleType("fad." + original.__name__, original.__doc__)
        vars(module).update(__getattr__=functools.partial(forwarded, original), __dir__=original.__dir__)
        return module
    return _function(original) if callable(original) else _Concatenator(original)


@functools.cache
def forwarded(module: ModuleType, name: str) -> Any:
    """What stands for a name of NumPy or of one of its submodules. Types and constants are NumPy's own."""
    if name.startswith("__") and name != "__all__" and name not in module.__all__:
        raise AttributeError(name)
    member = getattr(module, name)
    if isinstance(member, ModuleType):
        return _stand_in(member) if member.__name__ in _SUBMODULES else member
    has_twin = callable(member) and not isinstance(member, type) and member in TWINS
    return _stand_in(member) if has_twin or isinstance(member, np.ufunc) or name in ("r_", "c_") else member
