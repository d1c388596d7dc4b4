"""`__array_function__` and `__array_ufunc__`: send a call on tracers to its override, and handle `out=` for all."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fad.array.conversions import plain_array
from fad.array.foreign import FAMILIAR, foreign_among, foreign_function, foreign_ufunc
from fad.array.indexing import fitted
from fad.array.layout import ORDERING, REORDERING, inherit_order, set_order
from fad.array.operands import check_cast, operand, unsupported
from fad.array.squares import snapshot_with_square
from fad.array.ufuncs import BASIC, along_core_axes, apply_ufunc, without_promotion
from fad.array.views import assign
from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import EscapeError
from fad.core.overrides import find_override, has_override
from fad.core.tracing import ARRAY, SCALAR, WEAK, Tracer, snapshot, strip_constant
from fad.primitives.elementwise import UFUNCS, broadcast_shapes

_NO_VALUE = type(np._NoValue)  # type: ignore[attr-defined]


def name_of(function: Any) -> str:
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module}.{getattr(function, '__name__', function)}"


def store(out: Any, result: Array, casting: str = "same_kind") -> Any:
    """Write `result` into `out`, with NumPy's checks, as `out=` and the in-place operators do."""
    if not isinstance(out, np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    check_cast(result.dtype, out.dtype, casting)
    if result.shape != out.shape and broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(f"non-broadcastable output operand with shape {out.shape} doesn't match {result.shape}")
    if type(out) is Tracer:
        assign(out, fitted(result, out.shape, out.dtype))
        return out
    value = strip_constant(result)
    if type(value) is Tracer and value.dtype.kind in "fc":
        raise value._owner.refuse(
            EscapeError(
                "a traced value is written into a plain array, which would drop its derivative. Write `a = a + x` for "
                "`a += x`, or make the array with np.zeros_like(x) or fad.numpy.zeros"
            )
        )
    out[...] = value
    return out


@functools.cache
def _out_position(function: Callable[..., Any]) -> int | None:
    if isinstance(inspect.unwrap(function), np.ufunc):  # no signature in older NumPy; it handles `out` itself
        return None
    parameters = list(inspect.signature(function).parameters.values())
    return next((i for i, p in enumerate(parameters) if p.name == "out" and p.kind is not p.KEYWORD_ONLY), None)


def unalias(result: Any, original: Any, args: Sequence[Any]) -> Any:
    """`result` as new arrays, so that a write to them cannot change an argument, nor the other way round."""
    if type(result) is Tracer:
        result = snapshot_with_square(result)
        # np.sum(1.0) is a float64, though np.allclose gives a bool.
        if result._kind is WEAK and result.dtype.kind != "b":
            result._kind = SCALAR
        elif len(result.shape) > 1 and not (original in ORDERING and all(getattr(x, "shape", ()) for x in args[:2])):
            inherit_order(result, args, reordered=original in REORDERING)
        return result
    if isinstance(result, list | tuple):
        parts = [unalias(part, original, args) for part in result]
        return getattr(result, "_make", type(result))(parts)
    return np.array(result) if type(result) is np.ndarray else result


def _with_defaults(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The arguments without NumPy's marker for an omitted one, which packages pass on from their own signatures."""
    args, parameters = list(args), list(inspect.signature(function).parameters.values())
    while args and type(args[-1]) is _NO_VALUE:
        args.pop()
    args = [parameters[i].default if type(x) is _NO_VALUE else x for i, x in enumerate(args)]
    return args, {name: x for name, x in kwargs.items() if type(x) is not _NO_VALUE}


def call_override(original: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call the override of `original`. An override declares `out` as its original does, but `out` is handled here."""
    if has_others := kwargs or not FAMILIAR.issuperset(map(type, args)):
        others = foreign_among((*args, *kwargs.values()))
        if others and (result := foreign_function(original, others, args, kwargs)) is not NotImplemented:
            return result
    function, aliases, *_ = find_override(original)
    if function is None:
        return call_untraced(original, args, kwargs)
    if has_others and _NO_VALUE in map(type, (*args, *kwargs.values())):
        args, kwargs = _with_defaults(function, args, kwargs)
    out, position = None, _out_position(function)
    if original is np.clip:  # its override passes `out` on to a ufunc, whose `where=` needs it
        pass
    elif "out" in kwargs:
        kwargs = dict(kwargs)
        out = kwargs.pop("out")
    elif position is not None and position < len(args):
        out, args = args[position], [*args[:position], None, *args[position + 1 :]]
    try:
        result = function(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise unsupported(f"this call of {name_of(original)} ({mismatch})") from None
        raise
    if out is not None:
        out, result = out[0] if type(out) is tuple else out, operand(result)
        if result.shape != out.shape:
            raise ValueError(f"the output array has shape {out.shape}, but the result has shape {result.shape}")
        return store(out, result, "same_kind" if out.dtype.kind in "fc" else "unsafe")
    return result if aliases else unalias(result, original, args)


def call_untraced(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    name: str | None = None,
    remedy: str = "Give it a derivative with fad.custom_jvp, or write it with other NumPy functions",
) -> Any:
    """Call a function that has no override on plain values. Refuses if an argument would lose its derivative."""
    leaves, structure = tree.flatten((tuple(args), dict(kwargs)))
    tracers = [value for x in leaves if type(x) is Tracer and type(value := strip_constant(x)) is Tracer]
    for tracer in tracers:
        if tracer.dtype.kind in "fc":
            raise tracer._owner.refuse(unsupported(name or name_of(function), remedy))
    if not any(type(x) is Tracer for x in leaves):  # the tracers are in a container that is not a pytree
        raise unsupported(name or name_of(function))
    args, kwargs = tree.unflatten(structure, [plain_array(x) if type(x) is Tracer else x for x in leaves])
    return function(*args, **kwargs)


def array_function(self: Tracer, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return call_override(function, args, kwargs)


def array_ufunc(self: Tracer, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    if ufunc in BASIC and not kwargs and method == "__call__":
        reflected = args[0] is not self
        if (result := without_promotion(ufunc, self, args[0 if reflected else 1], reflected)) is not None:
            return result
    may_be_foreign = kwargs or (len(args) > 1 and not FAMILIAR.issuperset(map(type, args)))
    if may_be_foreign and (result := foreign_ufunc(ufunc, method, args, kwargs)) is not NotImplemented:
        return result
    if method != "__call__":
        if not has_override(getattr(np.ufunc, method)):
            return call_untraced(getattr(ufunc, method), args, kwargs, f"{ufunc.__name__}.{method}")
        return call_override(getattr(np.ufunc, method), (ufunc, *args), kwargs)
    if ufunc not in UFUNCS and not has_override(ufunc) and ufunc not in UFUNCS:  # the lookup may add it to UFUNCS
        return call_untraced(ufunc, args, kwargs, f"the ufunc {ufunc.__name__}")
    return _with_keywords(ufunc, args, **kwargs) if kwargs else apply_ufunc(ufunc, args)


def _with_keywords(
    ufunc: np.ufunc,
    args: Sequence[Any],
    out: Sequence[Any] | None = None,
    where: ArrayLike = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
    **others: Any,
) -> Any:
    if isinstance(dtype, type) and issubclass(dtype, np.dtype):  # a class of dtypes, as `np.linspace` passes
        dtype = dtype.type  # type: ignore[assignment]  # the stubs have it as a property of instances only
    if ufunc.signature is not None and others and others.keys() <= {"axes", "axis", "keepdims"}:
        results = along_core_axes(ufunc, args, dtype, casting, **others)
    elif others:
        raise unsupported(f"the keyword {next(iter(others))}= of {ufunc.__name__}")
    else:
        results = apply_ufunc(ufunc, args, dtype, casting)
    stored = []
    for result, target in zip(results if ufunc.nout > 1 else [results], out or [None] * ufunc.nout, strict=True):
        if where is not True:  # with no `out`, NumPy leaves the other places arbitrary
            result = np.where(where, result, result.dtype.type(0) if target is None else target)
        if target is None and order != "K" and type(result) is Tracer and result._kind is ARRAY:
            result = snapshot(result)
            set_order(result, order, operand(args[0]))
        stored.append(result if target is None else store(target, result, casting))
    return tuple(stored) if ufunc.nout > 1 else stored[0]
