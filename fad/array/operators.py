"""Python's operators on tracers. Between Python scalars they give Python scalars, which ufuncs do not."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.adapters import adapter_for
from fad.array.dispatch import call_override, store
from fad.array.operands import converted, operand, weak_type
from fad.array.ufuncs import BASIC, apply_ufunc, without_promotion
from fad.core.arrays import ArrayLike
from fad.core.overrides import has_override
from fad.core.tracing import ARRAY, WEAK, Tracer, as_tracer
from fad.primitives.checks import check_that

Method = Callable[..., Any]

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "divmod": np.divmod,
}
_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


def _weak_tracer(x: ArrayLike) -> Tracer:
    tracer = as_tracer(x)
    tracer._kind = WEAK
    return tracer


def _on_python_scalars(ufunc: np.ufunc, args: tuple[Any, ...]) -> Any:
    if ufunc in _ARITHMETIC.values() or ufunc in (np.negative, np.positive):
        args = tuple([converted(x, np.int64) if weak_type(x) is bool else x for x in args])  # True + True is 2
    if ufunc is np.power and all(np.result_type(x).kind == "i" for x in args):
        base = converted(args[0], np.float64)
        if args[1] < 0:
            args = (base, args[1])
        elif type(args[1]) is Tracer:
            check_that(np.abs(base) ** args[1] < 2.0**63, "a power of traced Python ints exceeds int64", OverflowError)
    results = apply_ufunc(ufunc, args)
    for result in results if type(results) is tuple else [results]:
        if type(result) is Tracer:
            result._kind = WEAK
    if type(results) is np.bool_:  # a comparison under a derivative, whose result must still add up as a Python bool
        results = _weak_tracer(results)
    return results


def _apply(ufunc: np.ufunc, *args: Any) -> Any:
    return _on_python_scalars(ufunc, args) if all(map(weak_type, args)) else apply_ufunc(ufunc, args)


def _defers_to(other: Any) -> bool:
    """Whether to let `other` handle the operator: it is not an array, or it opts out with `__array_ufunc__ = None`."""
    if isinstance(other, Tracer | int | float | complex | list | range | np.ndarray | np.generic):
        return False
    is_array = isinstance(other, tuple) or hasattr(other, "__array__")
    return getattr(other, "__array_ufunc__", True) is None or not is_array


def _binary(ufunc: np.ufunc, reflected: bool, mirror: str = "") -> Method:
    is_basic = ufunc in BASIC

    def method(self: Tracer, other: Any) -> Any:
        if is_basic and (result := without_promotion(ufunc, self, other, reflected)) is not None:
            if self._kind is WEAK and type(result) is Tracer and weak_type(other):
                result._kind = WEAK
            return result
        if _defers_to(other):
            theirs = getattr(type(other), mirror, None)  # a sparse matrix's own method would read the tracer's memory
            return call_override(theirs, (other, self), {}) if theirs and has_override(theirs) else NotImplemented
        if adapter := adapter_for(other):
            return adapter.apply_ufunc(ufunc, (other, self) if reflected else (self, other))
        return _apply(ufunc, other, self) if reflected else _apply(ufunc, self, other)

    return method


def _in_place(plain: Method) -> Method:
    def method(self: Tracer, other: Any) -> Any:
        result = plain(self, other)
        if self._kind is not ARRAY or result is NotImplemented:
            return result
        if type(result) is not Tracer and adapter_for(result):  # `array += series` gives a series
            store(self, operand(result))
            return result
        return store(self, result)

    return method


def _unary(ufunc: np.ufunc) -> Method:
    return lambda self: _apply(ufunc, self)


def operator_methods() -> dict[str, Method]:
    methods = {f"__{name}__": _unary(ufunc) for name, ufunc in _UNARY.items()}
    methods |= {f"__{name}__": _binary(ufunc, False) for name, ufunc in _COMPARISONS.items()}
    for name, ufunc in (_ARITHMETIC | _LOGIC).items():
        methods[f"__{name}__"], methods[f"__r{name}__"] = _binary(ufunc, False, f"__r{name}__"), _binary(ufunc, True)
        if ufunc.nout == 1:
            methods[f"__i{name}__"] = _in_place(methods[f"__{name}__"])
    return methods
