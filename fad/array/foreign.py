"""Foreign arrays: those of other libraries, such as xarray's and pint's, which mean more than their numbers.

fad converts one only where plain NumPy would. Elsewhere it gives way by NumPy's own rules (NEP 13 for ufuncs and
operators, NEP 18 for functions), so that the other type computes with the tracer, or else it refuses. The
exception is a tensor such as PyTorch's, which holds only numbers, and is converted with a warning.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np

from fad.array.adapters import adapter_for
from fad.core import tree
from fad.core.errors import ArgumentError, UnsupportedError, warn
from fad.core.tracing import ARRAY, WEAK, Tracer, example
from fad.core.values import PYTHON_SCALARS, is_number

FAMILIAR = frozenset({Tracer, np.ndarray, str, NoneType, *PYTHON_SCALARS, *np.sctypeDict.values()})
"""The commonest types that neither are foreign nor hold anything."""

_OVERRIDDEN_PACKAGES = frozenset({"builtins", "fad", "numpy", "scipy", "pandas"})
_PROTOCOLS = ("__array_ufunc__", "__array_function__")
_ARITHMETIC = ("__array_wrap__", "__array_priority__", "__add__", "__radd__", "__mul__", "__rmul__", "__matmul__")
_DISPATCHER = type(np.sum)
_SCALAR_PRIORITY = -1000000.0  # the `__array_priority__` of NumPy's scalars; that of an ndarray is 0

_resolve: Callable[[Any], Any] = lambda f: f


def set_resolver(resolve: Callable[[Any], Any]) -> None:
    """Set the function that hooks a foreign type's methods. `fad.capture` has it, and is a higher layer."""
    global _resolve
    _resolve = resolve


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


@functools.lru_cache(maxsize=1024)
def _has_own_meaning(kind: type) -> bool:
    if issubclass(kind, np.ndarray | np.generic):  # `as_value` decides about a subclass
        return False
    if _package(kind) in _OVERRIDDEN_PACKAGES or str(kind.__module__).startswith("dask.array."):  # a lazy ndarray
        return False
    return any(getattr(kind, name, None) for name in _PROTOCOLS) or (
        hasattr(kind, "__array__") and any(hasattr(kind, name) for name in (*_PROTOCOLS, *_ARITHMETIC))
    )


def is_foreign(x: object) -> bool:
    """Whether `x` is an array with protocols or arithmetic of its own, for which fad has no adapter."""
    kind: Any = type(x)
    return kind not in FAMILIAR and _has_own_meaning(kind) and not adapter_for(x)


def foreign_among(values: Iterable[Any], depth: int = 2) -> list[Any]:
    """The foreign arrays among `values`, and in the lists and tuples among them."""
    found = []
    for x in values:
        if (kind := type(x)) is list or kind is tuple:
            if depth and not FAMILIAR.issuperset(map(type, x)):
                found += foreign_among(x, depth - 1)
        elif kind not in FAMILIAR and is_foreign(x):
            found.append(x)
    return found


def refusal(x: object, what: str) -> UnsupportedError:
    name = type(x).__name__
    return UnsupportedError(
        f"{what} of a traced value and a {name} is not supported: the result would lose what the {name} means, such "
        f"as its labels or units. Pass its plain numbers, as np.asarray gives them, in the right order and units"
    )


def _is_tensor(x: object) -> bool:
    """Whether `x` exports DLPack, which has no place for labels or units, and takes no part in NumPy's dispatch."""
    return hasattr(x, "__dlpack__") and not any(getattr(type(x), protocol, None) for protocol in _PROTOCOLS)


def _allow_conversion(x: object, what: str) -> None:
    """Before converting `x` where NumPy would keep its type: warn if it is a tensor, and otherwise refuse."""
    if not _is_tensor(x):
        raise refusal(x, what)
    name = type(x).__name__
    warn(
        f"{what} of a traced value and a {name} gives a NumPy array, whose methods may differ from a {name}'s, as "
        f".std() can. Convert the {name} with np.asarray"
    )


def _first_answer(others: Sequence[Any], protocol: str, what: str, /, *args: Any, **kwargs: Any) -> Any:
    """Ask each type in NumPy's order: subclasses before their bases, and otherwise from left to right."""
    asked: list[Any] = []
    for x in others:
        if type(x) not in map(type, asked):
            asked.insert(next((i for i, y in enumerate(asked) if isinstance(x, type(y))), len(asked)), x)
    for x in asked:
        if (result := _resolve(getattr(x, protocol))(*args, **kwargs)) is not NotImplemented:
            return result
    raise refusal(others[0], what)


def foreign_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of a foreign operand's `__array_ufunc__`. `NotImplemented` means that NumPy would convert them all."""
    others = list(filter(is_foreign, (*args, *kwargs.get("out", ()), kwargs.get("where"))))
    if handlers := [x for x in others if getattr(type(x), "__array_ufunc__", None)]:
        return _first_answer(handlers, "__array_ufunc__", ufunc.__name__, ufunc, method, *args, **kwargs)
    for x in others:
        if hasattr(x, "__array_wrap__") and "out" not in kwargs:
            _allow_conversion(x, ufunc.__name__)
    return NotImplemented


def foreign_operator(x: Tracer, other: Any, ufunc: np.ufunc, mirror: str, *, in_place: bool = False) -> Any:
    """An operator on `x` and a foreign array, whose reflected method is `mirror`; that is "" if it is on the left.

    `NotImplemented` means that NumPy would convert the array.
    """
    if _is_tensor(other):  # its own operators run compiled code, which cannot take a tracer
        _allow_conversion(other, ufunc.__name__)
        return NotImplemented
    if mirror and hasattr(type(other), mirror):
        priority = 0.0 if x._kind is ARRAY else _SCALAR_PRIORITY
        outranks = getattr(other, "__array_priority__", _SCALAR_PRIORITY) > priority
        if x._kind is WEAK or (outranks and not hasattr(type(other), "__array_ufunc__")):
            return _first_answer([other], mirror, ufunc.__name__, x)
    return foreign_ufunc(ufunc, "__call__", (x, other) if mirror else (other, x), {"out": (x,)} if in_place else {})


def foreign_function(original: Any, others: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of a foreign argument's `__array_function__`. `NotImplemented` means that all can be converted."""
    name = getattr(original, "__name__", "a function")
    handlers = [x for x in others if getattr(type(x), "__array_function__", None)]
    if handlers and type(original) is _DISPATCHER:
        types = tuple(dict.fromkeys([np.ndarray, *map(type, handlers)]))
        return _first_answer(handlers, "__array_function__", name, original, types, tuple(args), dict(kwargs))
    calls_method = type(original) is _DISPATCHER and name != "dot" and hasattr(np.ndarray, name)  # as np.sum does
    if (calls_method and args and args[0] is others[0] and hasattr(args[0], name)) or _keeps(original, args, kwargs):
        _allow_conversion(others[0], name)
    return NotImplemented


def _keeps(original: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether `original` returns another library's type for these arguments. It is tried on plain copies."""

    def plain(x: Any) -> Any:
        if type(x) is not Tracer:
            return x.copy() if type(x) is np.ndarray else x
        value = np.array(np.ones(x.shape, x.dtype) if (known := example(x)) is None else known)
        return value if x._kind is ARRAY else value.item() if x._kind is WEAK else value[()]

    leaves, structure = tree.flatten((tuple(args), {name: x for name, x in kwargs.items() if name != "out"}))
    is_data = [is_number(x) or is_foreign(x) or isinstance(x, str | type | np.dtype | slice) for x in leaves]
    owner = type(original.__self__) if hasattr(original, "__self__") else original
    if not all(is_data) or "random" in f"{getattr(owner, '__module__', '')}{getattr(original, '__module__', '')}":
        return False  # a trial would run a callback, or draw random numbers
    args, kwargs = tree.unflatten(structure, list(map(plain, leaves)))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            result = original(*args, **kwargs)
        except Exception:  # the override raises its own errors
            return False
    return any(_package(type(x)) not in _OVERRIDDEN_PACKAGES and not adapter_for(x) for x in tree.leaves(result))


def check_argument(x: object) -> None:
    """Refuse, or warn of, a foreign array that a transform is about to replace with a tracer."""
    if not is_foreign(x):
        return
    name = type(x).__name__
    if any(getattr(type(x), protocol, None) for protocol in _PROTOCOLS):
        raise ArgumentError(
            f"a {name} would arrive in the function as a plain array, without its labels, units or other meaning. "
            f"Pass its numbers, as np.asarray gives them"
        )
    warn(f"a {name} arrives in the function as a NumPy array, with NumPy's arithmetic and methods. Pass np.asarray(x)")
