"""Connects pandas to the rest of fad: its adapter, and how hooked code calls its functions and methods."""

from __future__ import annotations

from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd

from fad.array.adapters import ADAPTERS, Adapter
from fad.capture.runtime.callees import resolve
from fad.capture.runtime.libraries import library_call
from fad.capture.runtime.placeholders import TRACED, classify_args
from fad.core.overrides import FALLBACKS
from fad.overrides.pandas import frames

_BOUNDS = {"a_min": "lower", "min": "lower", "a_max": "upper", "max": "upper"}
_LEFT_TO_PANDAS = frozenset(  # NumPy calls the method of this name, which skips NaN and keeps labels
    {np.sum, np.prod, np.mean, np.std, np.var, np.min, np.max, np.amin, np.amax, np.argmin, np.argmax, np.argsort}
    | {np.cumsum, np.cumprod, np.round, np.around, np.any, np.all, np.take, np.repeat, np.squeeze, np.transpose}
)


def _apply_function(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    first = args[0] if args else kwargs["a"]
    if isinstance(first, pd.Series | pd.DataFrame):  # an Index has no labels
        if f in _LEFT_TO_PANDAS:
            return f(*args, **kwargs)
        if f is np.clip and kwargs.keys() <= _BOUNDS.keys():
            return frames.call_pandas(first.clip.__func__, args, {_BOUNDS[name]: x for name, x in kwargs.items()})
    return NotImplemented


def _with_callback(method: Any) -> Callable[..., Any]:
    """Wrap a method that takes a function, which may close over a tracer, or a dict, which may hold some."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if method.__name__ == "map" and args and type(table := args[0]) is dict and classify_args([table]) == TRACED:
            args = (lambda key: table.get(key, np.nan), *args[1:])
        elif args and type(args[0]) in (FunctionType, MethodType, BuiltinFunctionType):
            args = (resolve(args[0]), *args[1:])
        return frames.with_columns(method(self, *args, **kwargs))

    return call


def _callee(f: Any) -> Callable[..., Any]:
    takes_callback = getattr(f, "__name__", "") in ("apply", "map", "pipe")
    return _with_callback(f) if takes_callback else library_call(f, frames.call_pandas)


FALLBACKS["pandas"] = _callee
_ADAPTER = Adapter(frames.labelled_like, frames.apply_labelled, _apply_function, frames.attribute)
ADAPTERS.update(dict.fromkeys([pd.Series, pd.DataFrame, pd.Index], _ADAPTER))
