"""Deciding from its program whether a function may jump, or rise too steeply for a solver to notice the slope.

Looking for a jump takes a tight tolerance, so it is done only for the functions that can have one. A jump is made by a
comparison or a rounding, by a quotient with a magnitude as in `v / abs(v)`, or by saturating a large multiple.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fad.core.ir import Atom, Equation, Literal, Program
from fad.core.values import is_inexact
from fad.primitives.control import cond_p

_JUMPING = frozenset({"remainder", "fmod", "copysign", "arctan2"})  # these have a derivative, but jump too
_HARMLESS = frozenset({"stop_gradient", "isnan", "isinf", "isfinite"})
_SATURATING = frozenset({"tanh", "logistic", "erf", "erfc", "ndtr", "arctan"})
_CLIPPING = frozenset({"maximum", "minimum", "fmax", "fmin", "clip", "absolute", "logaddexp"})
_MAGNITUDES = frozenset({"absolute", "sqrt", "hypot", "maximum", "fmax"})
_STEEP = 30.0  # the gain from which a step is narrower than a solver's steps at a loose tolerance


class _Varying(NamedTuple):
    """What is known of a value that depends on the varying inputs."""

    gain: float = 1.0
    """The product of the constants that have scaled it."""
    unknown_gain: bool = False
    """Whether a number that is only known at run time has scaled it too."""
    switches: bool = False
    """Whether a quotient with it may make a step: it comes from a magnitude, or from a steep exponential."""


def _size(x: Atom, smallest: bool = False) -> float | None:
    if not isinstance(x, Literal) or not x.type.size:
        return None
    return float(np.min(np.abs(x.value)) if smallest else np.max(np.abs(x.value)))


def _result(equation: Equation, operands: list[_Varying | None]) -> _Varying | None:
    """What is known of the result of a differentiable primitive, or `None` if it may make a step."""
    name, inputs = equation.primitive.name, equation.inputs
    gain, unknown, switches = (max(field) for field in zip(*filter(None, operands), strict=True))
    if (name in _SATURATING and (unknown or gain >= _STEEP)) or (name in _CLIPPING and gain >= _STEEP**2):
        return None
    if name in _SATURATING or name == "matmul":  # the weights of a network make no steps
        return _Varying(switches=switches and name == "matmul")
    if name in ("exp", "expm1", "exp2"):
        return _Varying(switches=gain >= _STEEP or unknown)
    exponents = np.real(inputs[1].value) if name == "power" and isinstance(inputs[1], Literal) else np.float64(1)
    is_negative_power, is_root = np.any(exponents < 0), bool(np.any(exponents % 1))
    divisor = operands[1] if name == "divide" else operands[0] if name == "reciprocal" or is_negative_power else None
    if divisor is not None:
        return None if switches or is_root else _Varying(gain, True)
    if name in ("multiply", "divide"):
        size = _size(inputs[operands[0] is not None], smallest=name == "divide")
        if size is None:
            return _Varying(gain, True, switches)
        return _Varying(gain * (size if name == "multiply" else 1 / size if size else math.inf), unknown, switches)
    return _Varying(gain, unknown, switches or is_root or name in _MAGNITUDES)


def may_jump(program: Program, varying: Sequence[bool]) -> bool:
    """Whether the result may jump, or nearly so, as the `varying` inputs change."""
    return _steps(program, [_Varying() if flag else None for flag in varying])


def _steps(program: Program, inputs: Sequence[_Varying | None]) -> bool:
    known: dict[Atom, _Varying | None] = dict(zip(program.inputs, inputs, strict=True))
    for equation in program.equations:
        primitive = equation.primitive
        operands = [known.get(a) for a in equation.inputs]
        if not any(operands) or primitive.effect or primitive.name in _HARMLESS:
            continue
        if not primitive.differentiable or primitive.name in _JUMPING or not (result := _result(equation, operands)):
            return True
        for inner in equation.subprograms():
            floating = [result if is_inexact(t) else None for t in inner.input_types]
            if _steps(inner, operands[1:] if primitive is cond_p else floating):
                return True
        known.update((v, result) for v in equation.outputs if is_inexact(v.type))
    return False
