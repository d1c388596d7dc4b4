"""Foreign arrays: those of other libraries, such as xarray's and pint's, and instances of ndarray's subclasses.

They mean more than their numbers, so fad does with them what NumPy does, with hooks in the Python code that this runs.
It asks their `__array_ufunc__` (NEP 13) or `__array_function__` (NEP 18). Failing those, it computes with their
numbers, and gives the result to their `__array_wrap__`. The exception is a tensor such as PyTorch's, which holds only
numbers, and is converted with a warning.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType, NoneType
from typing import Any

import numpy as np

from fad.array import trials
from fad.array.adapters import adapter_for
from fad.array.holders import retraction
from fad.array.operands import element, holds_tracer, operand
from fad.array.subclasses import (
    as_array_kind,
    call_member,
    is_overridden_type,
    is_subclass,
    new_instance,
    resolved,
)
from fad.array.ufuncs import OUTER_KEEPS_SCALARS
from fad.core import tree
from fad.core.errors import ArgumentError, FadError, UnsupportedError, warn
from fad.core.tracing import ARRAY, WEAK, Tracer
from fad.core.values import PYTHON_SCALARS, SubclassTracer, class_of, data_of, kind_of, overridden_member

FAMILIAR = frozenset({Tracer, np.ndarray, str, NoneType, *PYTHON_SCALARS, *np.sctypeDict.values()})
"""The commonest types that neither are foreign nor hold anything."""

_SCALARS_CONVERT = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
"""Whether a NumPy scalar's operators convert the other operand first, so that its `__array_wrap__` is not called."""
_PROTOCOLS = ("__array_ufunc__", "__array_function__")
_ARITHMETIC = ("__array_wrap__", "__array_priority__", "__add__", "__radd__", "__mul__", "__rmul__", "__matmul__")
_DISPATCHER = type(np.sum)
_SCALAR_PRIORITY = -1000000.0  # the `__array_priority__` of NumPy's scalars; that of an ndarray is 0

_COMPILED_CORES = frozenset(
    {"_umath_linalg", "_raw_fft", "compiled_interp", "correlate", "correlate2", "c_einsum", "_broadcast_to"}
    | {"_broadcast_shape", "_monotonicity", "_place", "DummyArray"}
)
"""NumPy's Python functions that name one of these hand their arguments' numbers to compiled code."""

_run_source: Callable[[FunctionType], Callable[..., Any]] = lambda f: f


def set_source_runner(run_source: Callable[[FunctionType], Callable[..., Any]]) -> None:
    """Set what hooks a function even though it has an override. `fad.capture` has it, and is a higher layer."""
    global _run_source
    _run_source = run_source


@functools.lru_cache(maxsize=1024)
def _has_own_meaning(kind: type) -> bool:
    if is_subclass(kind) or hasattr(kind, "_is_ragged"):
        return True
    if issubclass(kind, np.ndarray | np.generic | type) or is_overridden_type(kind):
        return False
    if str(kind.__module__).startswith("dask.array."):  # a lazy ndarray
        return False
    return any(getattr(kind, name, None) for name in _PROTOCOLS) or (
        hasattr(kind, "__array__") and any(hasattr(kind, name) for name in (*_PROTOCOLS, *_ARITHMETIC))
    )


def is_foreign(x: object) -> bool:
    """Whether `x` is an array with protocols or arithmetic of its own, for which fad has no adapter."""
    kind: Any = type(x)
    return kind not in FAMILIAR and _has_own_meaning(kind) and (is_subclass(kind) or not adapter_for(x))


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


def _mapped(f: Callable[[Any], Any], x: Any, depth: int = 3) -> Any:
    """`x` with `f` applied to each foreign array, as far down in lists and tuples as `foreign_among` looks."""
    if type(x) in (list, tuple) and depth:
        return type(x)([_mapped(f, part, depth - 1) for part in x])
    return f(x) if is_foreign(x) else x


def _numbers(x: Any) -> Any:
    if is_subclass(type(x)):
        return data_of(x)
    return as_array_kind(operand(x)) if holds_tracer(x) else np.asarray(x)


def numbers_of(x: Any, depth: int = 3) -> Any:
    """`x` with each foreign array in it replaced by its numbers, as `np.asarray` gives them.

    `x` may be a tuple of arguments. Inside an argument, an array with no axes is converted as by `float`.
    """
    if type(x) not in (list, tuple) or not depth:
        return _numbers(x) if is_foreign(x) else x
    is_argument = type(x) is list or depth < 3
    return type(x)([element(y) if is_argument and _is_scalar(y) else numbers_of(y, depth - 1) for y in x])


def _is_scalar(x: Any) -> bool:
    return is_foreign(x) and getattr(x, "shape", None) == ()


def refusal(x: object, what: str) -> UnsupportedError:
    name = class_of(x).__name__
    return UnsupportedError(
        f"{what} of a traced value and a {name} is not supported: the result would lose what the {name} means, such "
        f"as its labels or units. Pass its plain numbers, as np.asarray gives them, in the right order and units"
    )


def _is_tensor(x: object) -> bool:
    """A tensor exports DLPack, which has no place for labels or units, and takes no part in NumPy's dispatch."""
    return hasattr(type(x), "__dlpack__") and not any(getattr(type(x), protocol, None) for protocol in _PROTOCOLS)


def _allow_conversion(x: object, what: str) -> None:
    """Before converting `x` where NumPy would keep its type: warn if it is a tensor, and otherwise refuse."""
    if not _is_tensor(x):
        raise refusal(x, what)
    name = type(x).__name__
    warn(
        f"{what} of a traced value and a {name} gives a NumPy array, whose methods may differ from a {name}'s, as "
        f".std() can. Convert the {name} with np.asarray"
    )


def _handlers(others: Iterable[Any], protocol: str) -> list[Any]:
    """Those whose class has a `protocol` of its own."""
    return [x for x in others if getattr(class_of(x), protocol, None) not in (None, getattr(np.ndarray, protocol))]


def _first_answer(others: Sequence[Any], protocol: str, what: str, /, *args: Any, **kwargs: Any) -> Any:
    """Ask each type in NumPy's order: subclasses before their bases, and otherwise from left to right."""
    asked: list[Any] = []
    for x in others:
        if class_of(x) not in map(class_of, asked):
            asked.insert(next((i for i, y in enumerate(asked) if isinstance(x, class_of(y))), len(asked)), x)
    for x in asked:
        if (result := call_member(x, protocol, *args, **kwargs)) is not NotImplemented:
            return result
    raise refusal(others[0], what)


def _priority(x: Any, default: float = _SCALAR_PRIORITY) -> float:
    if type(x) is Tracer:
        return 0.0 if x._kind is ARRAY else _SCALAR_PRIORITY
    return getattr(x, "__array_priority__", default)


def _wrapper_among(args: Sequence[Any]) -> Any:
    """The operand whose `__array_wrap__` NumPy would give the result to, if it is foreign."""
    arrays = [x for x in args if type(x) in FAMILIAR or (is_foreign(x) and hasattr(class_of(x), "__array_wrap__"))]
    best = max(
        arrays, key=lambda x: (_priority(x, 0.0), True) if is_foreign(x) else (_priority(x), False), default=None
    )
    return best if is_foreign(best) else None


def _wrapped(wrapper: Any, result: Any, context: Any, is_scalar: bool) -> Any:
    """`wrapper.__array_wrap__(result)`, with as many of NumPy's further arguments as the method takes."""
    code = getattr(class_of(wrapper).__array_wrap__, "__code__", None)  # type: ignore[attr-defined]
    count = 3 if code is None or code.co_flags & 4 else code.co_argcount - 1  # 4 is the flag of `*args`
    array = result if is_subclass(type(result)) else as_array_kind(result)
    return call_member(wrapper, "__array_wrap__", *(array, context, is_scalar)[:count])


def wrap_result(args: Sequence[Any], result: Any, is_scalar: bool) -> Any:
    """`result` in the class that NumPy would give it after a ufunc of `args`."""
    if (wrapper := _wrapper_among(args)) is None or _is_tensor(wrapper):
        return result[()] if is_scalar and isinstance(result, np.ndarray) else result
    if class_of(result) is class_of(wrapper) and not is_scalar:
        return result
    return _wrapped(wrapper, numbers_of(result), None, is_scalar)


class _Caught:
    """An operand that has NumPy hand back the arguments of a ufunc, in the form that `__array_ufunc__` takes."""

    def __init__(self, x: Any) -> None:
        self.x = x

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _released(args), {name: _released(x) for name, x in kwargs.items()}


def _caught(x: Any) -> Any:
    return tuple(map(_caught, x)) if type(x) is tuple else _Caught(x) if type(x) is Tracer or is_foreign(x) else x


def _released(x: Any) -> Any:
    return tuple(map(_released, x)) if type(x) is tuple else x.x if type(x) is _Caught else x


def dispatch_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a ufunc or one of its methods, with foreign arrays among its arguments."""
    if kwargs or len(args) != ufunc.nin or method != "__call__":
        arrays = ufunc.nargs if method == "__call__" else 3 if method == "at" else 1 + (method in ("outer", "reduceat"))
        given = [_caught(x) if i < arrays or is_foreign(x) else x for i, x in enumerate(args)]
        given[0] = _Caught(args[0])
        options = {name: _caught(x) if name in ("out", "where") else x for name, x in kwargs.items()}
        args, kwargs = getattr(ufunc, method)(*given, **options)
    if (result := foreign_ufunc(ufunc, method, args, kwargs)) is NotImplemented:
        return _ufunc_of_numbers(ufunc, method, args, kwargs)
    return result


def foreign_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of a ufunc, if any operand is foreign. `NotImplemented` means that NumPy would convert them all."""
    others = list(filter(is_foreign, (*args, *kwargs.get("out", ()), kwargs.get("where"))))
    if handlers := _handlers(others, "__array_ufunc__"):
        return _first_answer(handlers, "__array_ufunc__", ufunc.__name__, ufunc, method, *args, **kwargs)
    return _ufunc_of_numbers(ufunc, method, args, kwargs) if others else NotImplemented


def inherited_ufunc(x: Any, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """ndarray's own `__array_ufunc__`."""
    if _handlers(filter(is_foreign, (*args, *kwargs.get("out", ()))), "__array_ufunc__"):
        return NotImplemented
    return dispatch_ufunc(ufunc, method, args, kwargs)


def _ufunc_of_numbers(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    options = {name: numbers_of(x) for name, x in kwargs.items()}
    results = resolved(ufunc if method == "__call__" else getattr(ufunc, method))(*numbers_of(args), **options)
    if method == "at":
        return None
    is_call, outs = method in ("__call__", "outer"), kwargs.get("out", ())
    converts = method == "outer" and not (OUTER_KEEPS_SCALARS and any(kind_of(x) is not ARRAY for x in args))
    candidates = [x for x in args if not converts or isinstance(x, np.ndarray)] if is_call else args[:1]
    wrapper = _wrapper_among(candidates) if kwargs.get("subok", True) else None
    if wrapper is not None and not outs and _is_tensor(wrapper):
        _allow_conversion(wrapper, ufunc.__name__)
        return results
    wrapped = []
    for i, result in enumerate(results if ufunc.nout > 1 else [results]):
        context = (ufunc, (*args, *outs), i) if is_call else None
        if outs and (out := outs[i]) is not None:
            result = _wrapped(out, out, context, False) if is_subclass(type(out)) else out
        elif wrapper is not None:
            result = _wrapped(wrapper, result, context, not result.shape)
        wrapped.append(result)
    return tuple(wrapped) if ufunc.nout > 1 else wrapped[0]


def operator_by_ufunc(ufunc: np.ufunc, x: Any, other: Any, *, in_place: bool = False) -> Any:
    """ndarray's own operator, for an instance `x` of a subclass. It gives way to `other` where NumPy's does."""
    if type(other) not in FAMILIAR and not in_place:
        kind = class_of(other)
        if getattr(kind, "__array_ufunc__", True) is None or (
            not hasattr(kind, "__array_ufunc__") and _priority(other) > _priority(x)
        ):
            return NotImplemented
    return dispatch_ufunc(ufunc, "__call__", (x, other), {"out": (x,)} if in_place else {})


def foreign_operator(x: Any, other: Any, ufunc: np.ufunc, mirror: str, *, in_place: bool = False) -> Any:
    """An operator on an array or scalar `x` and a foreign array, whose reflected method is `mirror`.

    `mirror` is "" if the foreign array is on the left. `NotImplemented` means that NumPy would convert it.
    """
    if _is_tensor(other):  # its own operators run compiled code, which cannot take a tracer
        _allow_conversion(other, ufunc.__name__)
        return NotImplemented
    kind = class_of(other)
    if mirror and hasattr(kind, mirror):
        outranks = _priority(other) > _priority(x) and not hasattr(kind, "__array_ufunc__")
        if outranks or (type(x) is Tracer and x._kind is WEAK):
            return _first_answer([other], mirror, ufunc.__name__, x)
        goes_first = not in_place and is_subclass(kind) and isinstance(x, np.ndarray)  # by Python's rule for subclasses
        if goes_first and (result := call_member(other, mirror, x)) is not NotImplemented:
            return result
    if _SCALARS_CONVERT and not isinstance(x, np.ndarray) and not hasattr(kind, "__array_ufunc__"):
        return NotImplemented
    return foreign_ufunc(ufunc, "__call__", (x, other) if mirror else (other, x), {"out": (x,)} if in_place else {})


def foreign_function(original: Any, others: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of a function with foreign arguments. `NotImplemented` leaves it to the override to convert them."""
    name = getattr(original, "__name__", "a function")
    if type(original) is _DISPATCHER and (handlers := _handlers(others, "__array_function__")):
        has_arrays = any(isinstance(x, np.ndarray) and not is_foreign(x) for x in tree.leaves((args, dict(kwargs))))
        types = tuple(dict.fromkeys([*[np.ndarray] * has_arrays, *map(class_of, handlers)]))
        return _first_answer(handlers, "__array_function__", name, original, types, tuple(args), dict(kwargs))
    if tensors := list(filter(_is_tensor, others)):
        calls_method = type(original) is _DISPATCHER and name != "dot" and args and args[0] is tensors[0]
        if (calls_method and hasattr(np.ndarray, name)) or trials.keeps_meaning(original, args, kwargs, is_foreign):
            _allow_conversion(tensors[0], name)
        return NotImplemented
    if str(getattr(original, "__module__", "")).partition(".")[0] == "numpy" and "random" not in original.__module__:
        return inherited_function(None, original, (), args, kwargs)
    is_passive = all(is_subclass(type(x)) and not overridden_member(class_of(x)) for x in others)
    if is_passive or not trials.keeps_meaning(original, args, kwargs, is_foreign):
        return NotImplemented
    if type(original) is not FunctionType:
        raise refusal(others[0], name)
    return _run_source(original)(*args, **kwargs)


def _only_wraps(x: Any) -> bool:
    """Whether `x` is of a subclass that leaves the numbers of any result as NumPy computes them."""
    return is_subclass(type(x)) and not overridden_member(class_of(x), "__array_wrap__")


def _may_have_units(x: Any) -> bool:
    return hasattr(class_of(x), "__array_function__") and not _only_wraps(x)


def inherited_function(x: Any, original: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """ndarray's own `__array_function__`: NumPy's implementation of `original`, with no dispatch.

    One in Python runs hooked, and so uses the arguments' own methods. A compiled one computes with their numbers.
    """
    if not all(issubclass(kind, np.ndarray) for kind in types):
        return NotImplemented
    source = getattr(original, "_implementation", original)
    others = foreign_among((*args, *kwargs.values()))
    is_python = type(source) is FunctionType and not source.__name__.endswith("_like")
    if is_python and _COMPILED_CORES.isdisjoint(source.__code__.co_names):
        retract = retraction((args, kwargs))
        try:
            return _run_source(source)(*args, **kwargs)
        except (TypeError, ValueError, AttributeError) as error:  # it may have reached compiled code after all
            if "out" in kwargs or not all(map(_only_wraps, others)):
                if isinstance(error, FadError) or not trials.succeeds(original, args, kwargs):
                    raise
                raise refusal(others[0], source.__name__) from error
        retract()
    if original is np.arange:  # it computes with its arguments' own operators, which only units make matter
        for other in filter(_may_have_units, others):
            raise refusal(other, "arange")
    result = resolved(original)(*numbers_of(tuple(args)), **{name: numbers_of(x) for name, x in kwargs.items()})
    if original is np.asarray:
        return result.view() if type(result) is Tracer and type(args[0]) is SubclassTracer else result
    leaves, structure = tree.flatten(result)
    for i, (role, position) in trials.classes_of_results(original, args, kwargs, others, _mapped).items():
        other = others[position]
        if role is trials.WRAPPED and hasattr(class_of(other), "__array_wrap__"):
            leaves[i] = _wrapped(other, leaves[i], None, False)
        elif role is trials.ITSELF and is_subclass(type(other)):
            leaves[i] = other
        elif is_subclass(type(other)):
            leaves[i] = new_instance(class_of(other), leaves[i], other if role is trials.FINALISED else None)
    return tree.unflatten(structure, leaves)


def scalar_result(x: Any) -> Any:
    """A function's result, with a traced foreign array that has no axes, such as xarray's mean, taken as its number.

    That is what `float` makes of it, so a quantity with units is left as it is.
    """
    if not _is_scalar(x) or not holds_tracer(x):
        return x
    if is_subclass(type(x)) and hasattr(x, "mask") and np.any(x.mask):  # `float` would give NaN
        return x
    try:
        return element(x)
    except FadError:
        raise
    except TypeError:
        return x


def check_argument(x: object) -> None:
    """Refuse, or warn of, a foreign array that a transform is about to replace with a tracer."""
    if not is_foreign(x) or is_subclass(type(x)):  # `as_value` decides about a subclass
        return
    name = type(x).__name__
    if any(getattr(type(x), protocol, None) for protocol in _PROTOCOLS):
        raise ArgumentError(
            f"a {name} would arrive in the function as a plain array, without its labels, units or other meaning. "
            f"Pass its numbers, as np.asarray gives them"
        )
    warn(f"a {name} arrives in the function as a NumPy array, with NumPy's arithmetic and methods. Pass np.asarray(x)")
