"""Adapts an override to the signature that the installed SciPy gives its function, which varies between releases."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import scipy

from fad.array.operands import holds_tracer, unsupported
from fad.core.overrides import F, implements

RELEASE = tuple(map(int, scipy.__version__.split(".")[:2]))
"""The installed SciPy's major and minor version, for results that changed between releases."""


class Adapter:
    """Takes the arguments of SciPy's function, and passes them to the override `function` by name.

    A parameter that the override lacks is dropped if it is `ignored` or has its default value. Otherwise the call is
    refused. `refused` lists the parameters that are known to end that way, which lets a test notice a new one.
    """

    def __init__(self, original: Callable[..., Any], function: Callable[..., Any], ignored: str, refused: str) -> None:
        self.function, self.ignored, self.refused = function, set(ignored.split()), set(refused.split())
        self.name = f"{'.'.join(original.__module__.split('.')[:2])}.{original.__qualname__}"
        self.__signature__ = inspect.signature(original)
        self._own = inspect.signature(function).parameters
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in self._own.values())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        parameters, passed = self.__signature__.parameters, {}
        given = self.__signature__.bind(*args, **kwargs).arguments  # in order, so the positional ones come first
        for name, value in (dict(zip(given, args)) | kwargs).items():
            if self._takes_any or name in self._own:
                passed[name] = value
            elif name not in self.ignored and not (name in parameters and _is_default(value, parameters[name].default)):
                raise unsupported(f"the argument {name}= of {self.name}")
        return self.function(**passed)


def _is_default(value: object, default: object) -> bool:
    """Whether `value` equals a parameter's default. An array never does, and nor does a traced value."""
    if type(value) is list and type(default) is list:
        return len(value) == len(default) and all(map(_is_default, value, default))
    return value is default or (isinstance(value, int | float | str) and not holds_tracer(value) and value == default)


def implements_by_name(
    *originals: Any, ignored: str = "", refused: str = "", aliases: bool = False
) -> Callable[[F], F]:
    """Like `implements`, for an override that lacks some of SciPy's parameters. See `Adapter` for the options."""

    def register(function: F) -> F:
        for original in filter(None, originals):
            implements(original, aliases=aliases)(Adapter(original, function, ignored, refused))
        return function

    return register
