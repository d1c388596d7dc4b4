"""What a transformed function keeps of the original: its name, docstring and signature, and being picklable."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from typing_extensions import override

from fad.core.errors import ArgumentError

# The parameters and the result of the function that is transformed.
P = ParamSpec("P")
R = TypeVar("R")


class Wrapper:
    """The base of transformed functions. They bind as methods, and pickle by name or as the call that made them."""

    # `jit` checks on each call what the `__dict__` of a wrapper holds. No call reads `_remake`, so it stays out.
    __slots__ = ("__dict__", "__weakref__", "_remake")

    __wrapped__: Callable[..., Any]

    def __init__(self, f: Any, remake: Callable[..., Any]) -> None:
        """`remake(f)` applies the same transform again, as unpickling does."""
        if not callable(f):
            raise ArgumentError(f"expected a function to transform, but got {type(f).__name__}; write grad(f)(x)")
        functools.update_wrapper(self, f, updated=())  # type: ignore[arg-type]
        self._remake = remake

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"<fad.{getattr(self._remake, 'func', self._remake).__name__} of {self.__wrapped__!r}>"

    def __reduce__(self) -> Any:
        name, found = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        # Used as a decorator, the wrapper has taken the function's name, so the function itself cannot be pickled.
        return name if found is self else (self._remake, (self.__wrapped__,), self._state())

    def jitted_after(self, transform: functools.partial[Any], bound: bool) -> Any:
        """If this is `jit(f)`, then `jit(transform(f))`; otherwise `None`. `bound` says that it is used as a method."""
        return None

    def _state(self) -> dict[str, Any] | None:
        """The attributes that were set after it was made."""
        return None


class Transformed(Wrapper):
    """The result of a transform of `f`. Calling it calls `run`."""

    def __init__(self, f: Any, remake: Callable[..., Any], run: Callable[..., Any]) -> None:
        super().__init__(f, remake)
        self.run = run

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)

    @override
    def jitted_after(self, transform: functools.partial[Any], bound: bool) -> Any:
        return _jitted_after(self.run, transform, bound)


def _jitted_after(f: Any, transform: functools.partial[Any], bound: bool = False) -> Any:
    if type(f) is types.MethodType and not bound:
        method = _jitted_after(f.__func__, transform, True)
        return method and types.MethodType(method, f.__self__)
    return f.jitted_after(transform, bound) if isinstance(f, Wrapper) else None


def result_of(
    transform: Callable[..., Any], f: Any, *, compiles: bool = True, **options: Any
) -> Callable[[Callable[..., Any]], Any]:
    """A decorator for the function that `transform(f, **options)` returns.

    If `f` is `jit(g)` and `compiles` is true, `jit(transform(g, **options))` runs in place of the decorated function.
    """
    remake = functools.partial(transform, **options)
    return lambda run: Transformed(f, remake, (compiles and _jitted_after(f, remake)) or run)
