"""Side effects in a speculative run. The hooks report each use of an object here; only known ones are let through.

A store into a container, an object or a traced array is journaled. A call is safe if it is hooked, or is a function of
a numerical library on arguments that run no code. Anything else is an obstacle, which is raised before it happens.
"""

from __future__ import annotations

import collections
import enum
import functools
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fad.capture.analysis.observer import INERT
from fad.capture.analysis.outer_state import CONTAINERS, MAPPINGS
from fad.capture.origins import FAD, INSTALLED, NUMERIC, USER, origin_of_class
from fad.core.overrides import find_override
from fad.core.tracing import Tracer
from fad.primitives.random.engines import engine_of
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.stager import Stager

MUTABLE = frozenset({list, dict, set, collections.deque, collections.defaultdict, collections.OrderedDict})
_VALUES = (np.generic, np.dtype, np.errstate, BaseException, ModuleType, enum.Enum, np.finfo, np.iinfo)
_PURE_PACKAGES = frozenset(
    {"builtins", "math", "cmath", "operator", "_operator", "itertools", "functools", "_functools", "copy", "abc"}
    | {"collections", "_collections", "dataclasses", "typing", "types", "numbers", "fractions", "statistics"}
    | {"heapq", "_heapq", "bisect", "_bisect", "contextlib", "numpy", "scipy", "fad"}
)
_IMPURE_MODULES = (
    *("numpy.random", "numpy.testing", "numpy.ctypeslib", "numpy.lib.format"),
    *("scipy.io", "scipy.datasets", "scipy.stats._qmc", "scipy.stats._sampling", "scipy.stats._resampling"),
)
_IMPURE_NAMES = ("print", "open", "input", "exec", "eval", "breakpoint", "delattr", "delitem", "setitem", "__import__")
_IMPURE_PREFIXES = ("save", "load", "seterr", "set_", "setbufsize", "fromfile", "genfromtxt", "memmap", "nditer")
_READING = frozenset(
    {"__call__", "dot", "matvec", "rmatvec", "matmat", "toarray", "transpose", "diagonal", "sum", "multiply", "copy"}
    | {"solve", "derivative", "antiderivative", "integrate", "pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf"}
    | {"logsf", "ppf", "isf", "mean", "var", "std", "apply", "as_matrix", "inv", "query", "conj", "tocsr", "tocsc"}
)
_STATELESS = ("fad.core.tracing", "fad.array.", "fad.transforms.", "fad.learning.")
_OF_STATE = frozenset({"seed", "spawn", "get_state", "set_state"})
_ARRAY_EFFECTS = frozenset({"setflags", "resize", "tofile", "dump"})
_OPENING = ("__bool__", "__len__", "__iter__", "__getitem__", "__next__")
_COMPARING = ("__eq__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__", "__index__")
_ARRAYS = (np.ndarray, np.generic, np.ufunc, Tracer)
_DEEPEST = 6


def _describe(x: Any) -> str:
    return f"{x.__name__}" if isinstance(x, FunctionType | BuiltinFunctionType | type) else f"a {type(x).__name__}"


def _is_pure(f: Any) -> bool:
    """Whether a function or a class changes nothing but its arguments, which are checked by themselves."""
    name = getattr(f, "__name__", "")
    module = str(f.__globals__.get("__name__") if type(f) is FunctionType else getattr(f, "__module__", None))
    if module.startswith("namedtuple_") or (isinstance(f, type) and issubclass(f, BaseException | enum.Enum | tuple)):
        return True
    is_listed = name in _IMPURE_NAMES or name.startswith(_IMPURE_PREFIXES) or module.startswith(_IMPURE_MODULES)
    return module.partition(".")[0] in _PURE_PACKAGES and not is_listed


def is_library_object(x: Any) -> bool:
    """Whether `x` belongs to NumPy, SciPy or fad, such as a sparse matrix. Its state cannot be journaled."""
    return origin_of_class(type(x)) in (NUMERIC, FAD) and not issubclass(type(x), _ARRAYS)


def has_fields(x: Any) -> bool:
    """Whether all the state of `x` is in its `__dict__` and slots."""
    kind = type(x)
    if kind is SimpleNamespace or kind is ModuleType:
        return True
    return not issubclass(kind, type) and all(
        origin_of_class(base) in (USER, INSTALLED) or base.__module__ in ("abc", "typing") for base in kind.__mro__[:-1]
    )


def is_draw(f: Any) -> bool:
    """Whether `f` is a method of a NumPy generator, or the `rvs` of a SciPy distribution, whose draws are traced."""
    if not isinstance(f, MethodType | BuiltinFunctionType):
        return False
    if engine_of(f.__self__) is None and not (getattr(f, "__name__", "") == "rvs" and is_library_object(f.__self__)):
        return False
    return (
        f.__name__ not in _OF_STATE
        and find_override(getattr(type(f.__self__), f.__name__, None)).at_call_site is not None
    )


def check_call(stager: Stager, f: Any) -> None:
    """Refuse the calls that the reports below would let through, since their objects may be read."""
    if stager.tolerates():
        return
    if type(f) is functools.partial:
        check_call(stager, f.func)
    elif rules := getattr(f, "_rules", None) if origin_of_class(type(f)) is FAD else None:
        if not all(type(rule) is FunctionType and not rule.__closure__ for rule in rules):
            raise Obstacle("it calls a function whose custom rule has a closure, and would run after the statement")
    elif isinstance(f, MethodType | BuiltinFunctionType) and not isinstance(owner := f.__self__, ModuleType | type):
        name = getattr(f, "__name__", "")
        if isinstance(owner, np.ndarray) and name in _ARRAY_EFFECTS:
            raise Obstacle(f"it calls {name} of an array")
        if type(owner) in MUTABLE:
            stager.changing(owner)
        elif is_library_object(owner) and name not in _READING and not type(owner).__module__.startswith(_STATELESS):
            raise Obstacle(f"it calls {name} of {_describe(owner)}")


class EffectObserver:
    """Takes the reports of a `ReadObserver`. Those that are not here concern only reads."""

    def __init__(self, stager: Stager) -> None:
        self._stager = stager

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *args, **kwargs: None

    def _refuse(self, reason: str) -> None:
        if not self._stager.tolerates():
            raise Obstacle(reason)

    def is_outer(self, x: Any) -> bool:
        return not self._stager.is_fresh(x)

    def created(self, x: Any) -> None:
        self._stager.created(x)

    def _reading(self, x: Any) -> None:
        if id(x) in self._stager.buffers:
            raise Obstacle("it uses the whole of a list that it changes")

    def escape(self, x: Any, names: Any = None, depth: int = _DEEPEST) -> None:
        kind = type(x)
        if kind in INERT or kind is slice or issubclass(kind, _VALUES) or id(x) in self._stager.drawing:
            return
        if kind is np.ndarray and not x.dtype.hasobject:
            self._stager.watch(x)
        elif depth and (kind in CONTAINERS or (issubclass(kind, tuple) and hasattr(kind, "_fields"))):
            self._reading(x)
            parts = [*x.keys(), *x.values()] if kind in MAPPINGS else x
            for part in () if INERT.issuperset(map(type, parts)) else parts:
                self.escape(part, None, depth - 1)
            if kind in MUTABLE:
                self._stager.changing(x)
        elif isinstance(x, Iterator):
            if not self._stager.is_fresh(x):
                self._refuse("it advances an iterator from outside")
        elif kind.__name__ in ("dict_keys", "dict_values", "dict_items") and depth:
            self.escape(list(x), None, depth - 1)
        elif kind is MethodType and depth:
            self.escape([x.__func__, x.__self__], None, depth - 1)
        elif hasattr(x, "__name__") and callable(x) and origin_of_class(kind) not in (USER, INSTALLED):
            if not _is_pure(x):
                self._refuse(f"it calls {_describe(x)}, which may have a side effect")
        elif not (is_library_object(x) and _is_pure(kind)) and kind.__module__ != "fractions":
            self._refuse(f"it gives {_describe(x)} to code whose side effects fad cannot see")

    def open(self, x: Any, depth: int = 1) -> None:
        kind = type(x)
        if kind in CONTAINERS or issubclass(kind, tuple):
            self._reading(x)
            for part in x if depth > 1 else ():
                self.open(part, depth - 1)
        elif kind is not np.ndarray and kind not in INERT and any(hasattr(kind, name) for name in _OPENING):
            self.escape(x)

    def compare(self, x: Any) -> None:
        kind = type(x)
        has_own = any(getattr(kind, name, None) is not getattr(object, name, None) for name in _COMPARING)
        if has_own and kind is not np.ndarray:
            self.escape(x)

    def flatten(self, x: Any) -> None:
        if self._stager.buffers and type(x) in CONTAINERS:
            self._reading(x)
            for part in x.values() if type(x) in MAPPINGS else x:
                self.flatten(part)

    def item(self, container: Any, key: Any) -> None:
        self._reading(container)
        if type(container) is collections.defaultdict:
            self._stager.changing(container)

    def storing(self, container: Any, value: Any) -> None:
        if type(container) is np.ndarray:
            self._stager.watch(container)
        elif type(container) in MUTABLE or has_fields(container):
            self._reading(container)
            self._stager.changing(container)
        elif (
            type(container) is not Tracer
            and not hasattr(type(container), "_is_ragged")
            and not self._stager.is_fresh(container)
        ):
            self._refuse(f"it changes {_describe(container)}")

    def evaluate(self, *_: Any) -> None:
        self._refuse("it calls eval or exec")
