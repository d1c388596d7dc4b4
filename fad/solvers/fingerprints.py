"""Recognising a program that has been recorded before, so that a solver outside `jit` need not compile it again."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from fad.core.ir import Atom, Equation, Literal, Program, Var

_PLAIN = (bool, int, str, range, np.dtype, type, type(None))
_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide"})


class _Opaque(Exception):
    """A parameter, such as a custom rule, may behave differently later, so it cannot be compared."""


def _of(x: Any) -> Hashable:
    if isinstance(x, Program):
        numbers: dict[Atom, int] = {}

        def atom(a: Atom) -> Hashable:
            return _of(a.value) if isinstance(a, Literal) else (numbers.setdefault(a, len(numbers)), a.type)

        inputs = tuple(map(atom, x.inputs))
        equations = [
            (e.primitive, *map(atom, (*e.inputs, *e.outputs)), _of(tuple(e.params.items()))) for e in x.equations
        ]
        return inputs, tuple(equations), tuple(map(atom, x.outputs))
    if isinstance(x, tuple):
        return tuple(map(_of, x))
    if isinstance(x, np.ndarray | np.generic | float | complex):
        array = np.asarray(x)
        return array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
    if isinstance(x, _PLAIN):
        return type(x), x
    raise _Opaque


def fingerprint(*parts: Any) -> Hashable | None:
    """A key that is equal only for equal programs, arrays and plain values; or `None` if that cannot be told."""
    try:
        return _of(parts)
    except _Opaque:
        return None


def with_coefficients_as_inputs(program: Program) -> tuple[Program, list[Any]]:
    """The program with the constants of its arithmetic as leading inputs, and their values.

    Programs that differ only in those, as for a series of experiments, are then equal. A constant with a zero stays,
    since it may make a Jacobian sparse.
    """
    lifted: dict[Var, Any] = {}

    def atom(a: Atom) -> Atom:
        if not isinstance(a, Literal) or a.type.dtype.kind != "f" or not np.all(a.value):
            return a
        lifted[var := Var(a.type)] = a.value
        return var

    def equation(e: Equation) -> Equation:
        return e._replace(inputs=tuple(map(atom, e.inputs))) if e.primitive.name in _ARITHMETIC else e

    equations = list(map(equation, program.equations))
    return Program([*lifted, *program.inputs], equations, program.outputs), list(lifted.values())
