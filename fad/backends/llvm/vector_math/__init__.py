"""Elementary functions as portable LLVM IR, for float and double, on scalars and on vectors of any width.

Left to itself LLVM calls the C library once for each lane. The common functions are instead short inline polynomials,
within 2.5 ulp (`exp` and the logarithms within 1.2) whether or not the processor fuses multiply-adds. A lane's result
never depends on its neighbours. `sin` and `cos` add basic blocks, so read `builder.block` again after them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from fad.backends.llvm.vector_math import exponential, logarithmic, polar, trigonometric
from fad.backends.llvm.vector_math.lanes import Lanes, call_libm

_INLINE: list[Callable[..., Lanes]] = [
    exponential.exp,
    exponential.exp2,
    exponential.expm1,
    exponential.logistic,
    exponential.tanh,
    exponential.sech2,
    logarithmic.log,
    logarithmic.log2,
    logarithmic.log10,
    logarithmic.log1p,
    logarithmic.logaddexp,
    logarithmic.logaddexp2,
    polar.arctan,
    polar.arctan2,
    polar.hypot,
]

#: Functions that share nearly all their work, and that a derivative needs together: the formula, and the place in it.
PAIRED: dict[str, tuple[Callable[[Lanes], list[Lanes]], int]] = {
    "sin": (trigonometric.sincos, 0),
    "cos": (trigonometric.sincos, 1),
    "sinh": (exponential.sinhcosh, 0),
    "cosh": (exponential.sinhcosh, 1),
}

_C_NAMES = {
    "power": "pow",
    "tan": "tan",
    "arcsin": "asin",
    "arccos": "acos",
    "arcsinh": "asinh",
    "arccosh": "acosh",
    "arctanh": "atanh",
    "cbrt": "cbrt",
    "fmod": "fmod",
}


def _emit(formula: Callable[..., Lanes], builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    return formula(*(Lanes(builder, operand) for operand in operands)).value


def _one_of(formula: Callable[[Lanes], list[Lanes]], place: int, x: Lanes) -> Lanes:
    return formula(x)[place]


#: A primitive's name -> `f(builder, *operands)`, which emits it. The operands and the result have one type.
FUNCTIONS: dict[str, Callable[..., ir.Value]] = {
    **{formula.__name__: partial(_emit, formula) for formula in _INLINE},
    **{name: partial(_emit, partial(_one_of, *pair)) for name, pair in PAIRED.items()},
    **{name: partial(_emit, partial(call_libm, c_name)) for name, c_name in _C_NAMES.items()},
}
