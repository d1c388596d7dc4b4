"""Python's operators on tracers. Which operand handles one is decided as for the value that the tracer represents."""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.adapters import adapter_for
from fad.array.checked import catching
from fad.array.dispatch import call_override, store
from fad.array.foreign import FAMILIAR, foreign_operator, is_foreign
from fad.array.mixed import computed
from fad.array.operands import operand, weak_type
from fad.array.python_scalars import is_integral, is_user_operation, python_operation, python_value
from fad.array.ufuncs import BASIC, COMPARISONS, apply_ufunc, without_promotion
from fad.core.overrides import has_override
from fad.core.tracing import ARRAY, SCALAR, WEAK, Tracer

Method = Callable[..., Any]

ARITHMETIC = {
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
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
COMPARISON_OPERATORS = {  # each with the name of its reflection
    "eq": (np.equal, "eq"),
    "ne": (np.not_equal, "ne"),
    "lt": (np.less, "gt"),
    "le": (np.less_equal, "ge"),
    "gt": (np.greater, "lt"),
    "ge": (np.greater_equal, "le"),
}
UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_NUMERIC = frozenset(
    kind for kind in FAMILIAR if kind is Tracer or issubclass(kind, np.ndarray | np.bool_ | numbers.Number)
)


def _defers_to(x: Tracer, other: Any, ufunc: np.ufunc) -> bool:
    """Whether `x` leaves the operator to `other`, which is not an array or opts out with `__array_ufunc__ = None`."""
    if getattr(other, "__array_ufunc__", True) is None:
        return True
    if isinstance(other, list | tuple | range):  # a NumPy scalar repeats a list, and converts it for other operators
        repeats = x._kind is SCALAR and ufunc is np.multiply and not isinstance(other, range)
        if not (x._kind is WEAK or repeats) or not is_user_operation():
            return False
        # Where Python would raise a TypeError and no handler waits for it, a float takes a list as an array.
        has_meaning = ufunc in (np.equal, np.not_equal) or x.dtype.kind in "biu"
        return has_meaning or catching.get() or type(other) not in (list, tuple, range)
    if isinstance(other, int | float | complex):
        return x._kind is WEAK and not isinstance(other, np.generic)
    return not (hasattr(other, "__array__") or is_foreign(other))


def _as_python_number(x: Tracer, other: Any, ufunc: np.ufunc, mirror: str) -> Any:
    """The plain number that `other` counts as beside the Python scalar `x`, as an `IntEnum` does; else `other`."""
    kind: Any
    for kind in (int, float, complex):
        if isinstance(other, kind) and not isinstance(other, np.generic):
            inherits = not mirror or getattr(type(other), mirror, None) is getattr(kind, mirror, None)
            return kind(other) if inherits else other
    is_fraction = type(other).__module__ == "fractions"
    return float(other) if is_fraction and not is_integral(x) and ufunc not in COMPARISONS else other


def _needs_value(other: Any) -> bool:
    """Whether `other` is a number or a quantity of the standard library, whose operators take only a true int."""
    package = str(type(other).__module__).partition(".")[0]
    return package != "builtins" and package in sys.stdlib_module_names


def _binary(name: str, ufunc: np.ufunc, mirror: str) -> Method:
    """The method for an operator. `mirror` names the other operand's reflected method; "" makes this one reflected."""
    is_basic, reflected = ufunc in BASIC, not mirror
    operation: Method = divmod if name == "divmod" else getattr(operator, f"__{name}__")

    def method(self: Tracer, other: Any) -> Any:
        if is_basic:
            if self._kind is not WEAK:
                if (result := without_promotion(ufunc, self, other, reflected)) is not None:
                    return result
            elif not catching.get() and (result := without_promotion(ufunc, self, other, reflected)) is not None:
                if type(result) is Tracer and weak_type(other):
                    result._kind = WEAK
                    if hasattr(self, "_is_int"):
                        computed(result, ufunc, (other, self) if reflected else (self, other))
                return result
        if type(other) not in _NUMERIC:
            if self._kind is WEAK:
                other = _as_python_number(self, other, ufunc, mirror)
            if type(other) not in _NUMERIC:
                return beside_object(self, other)
        args = (other, self) if reflected else (self, other)
        if self._kind is WEAK and weak_type(other):
            return python_operation(ufunc, operation, *args)
        return apply_ufunc(ufunc, args)

    def beside_object(self: Tracer, other: Any) -> Any:
        args = (other, self) if reflected else (self, other)
        if _defers_to(self, other, ufunc):
            theirs = getattr(type(other), mirror, None)  # a sparse matrix's own method would read the tracer's memory
            if theirs and has_override(theirs):
                return call_override(theirs, (other, self), {})
            if is_integral(self) and (_needs_value(other) or isinstance(other, int)):
                return operation(*[python_value(x) if x is self else x for x in args])
            return NotImplemented
        if adapter := adapter_for(other):
            return adapter.apply_ufunc(ufunc, args)
        if is_foreign(other) and (result := foreign_operator(self, other, ufunc, mirror)) is not NotImplemented:
            return result
        return apply_ufunc(ufunc, args)

    return method


def _in_place(plain: Method, ufunc: np.ufunc, mirror: str) -> Method:
    def method(self: Tracer, other: Any) -> Any:
        if self._kind is not ARRAY:
            return plain(self, other)
        if type(other) not in FAMILIAR and is_foreign(other) and not _defers_to(self, other, ufunc):
            result = foreign_operator(self, other, ufunc, mirror, in_place=True)
            return store(self, apply_ufunc(ufunc, (self, other))) if result is NotImplemented else result
        if (result := plain(self, other)) is NotImplemented:
            return result
        if type(result) is not Tracer and adapter_for(result):  # `array += series` gives a series
            store(self, operand(result))
            return result
        return store(self, result)

    return method


def _unary(name: str, ufunc: np.ufunc) -> Method:
    operation = getattr(operator, name)
    return lambda self: python_operation(ufunc, operation, self) if self._kind is WEAK else apply_ufunc(ufunc, (self,))


def modular_power(*args: Any) -> Any:
    """`pow(base, exponent, modulus)`, which only Python's ints have."""
    return pow(*[python_value(x) if is_integral(x) else x for x in args])


# NumPy's `**` takes these by other ufuncs. With `power`, the root of a negative number would have a tiny real part.
_COMPLEX_POWERS: dict[tuple[type, float], np.ufunc] = {(float, 0.5): np.sqrt, (int, -1): np.reciprocal}


def _as_pow(power: Method) -> Method:
    def method(self: Tracer, other: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            return modular_power(self, other, modulus) if is_integral(self) else NotImplemented
        ufunc = _COMPLEX_POWERS.get((type(other), other)) if type(other) in (int, float) else None
        if ufunc and self._kind is ARRAY and self.dtype.kind == "c":
            return apply_ufunc(ufunc, (self,))
        return power(self, other)

    return method


def operator_methods() -> dict[str, Method]:
    methods = {f"__{name}__": _unary(name, ufunc) for name, ufunc in UNARY.items()}
    methods |= {
        f"__{name}__": _binary(name, ufunc, f"__{mirror}__") for name, (ufunc, mirror) in COMPARISON_OPERATORS.items()
    }
    for name, ufunc in ARITHMETIC.items():
        mirror = f"__r{name}__"
        methods[f"__{name}__"], methods[mirror] = _binary(name, ufunc, mirror), _binary(name, ufunc, "")
        if ufunc.nout == 1:
            methods[f"__i{name}__"] = _in_place(methods[f"__{name}__"], ufunc, mirror)
    power = _as_pow(methods["__pow__"])
    return methods | {"__pow__": power, "__ipow__": _in_place(power, np.power, "__rpow__")}
