"""A `Program` as text."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator

import numpy as np

from fad.core.ir import Atom, Equation, Literal, Program, Var


class Names(dict[Var, str]):
    """Names variables a, b, ..., z, aa, ab, ... in order of first appearance."""

    def __init__(self) -> None:
        words = (w for n in itertools.count(1) for w in itertools.product(string.ascii_lowercase, repeat=n))
        self._unused = map("".join, words)

    def __missing__(self, var: Var) -> str:
        self[var] = next(self._unused)
        return self[var]

    def use(self, atom: Atom) -> str:
        if isinstance(atom, Literal):
            return f"const:{atom.type}" if atom.type.shape else str(atom.value)
        return self[atom]

    def declare(self, var: Var) -> str:
        return f"{self[var]}:{var.type}"


def param_text(value: object) -> str:
    if isinstance(value, range):
        return f"{value.start}:{value.stop if value.stop >= 0 else ''}" + (f":{value.step}" * (value.step != 1))
    if type(value) is tuple:
        return f"({', '.join(map(param_text, value))})"
    if isinstance(value, Program):
        return "..."
    if isinstance(value, np.ndarray):
        return np.array2string(value, threshold=6).replace("\n", "")
    return getattr(value, "__name__", None) or str(value)


def call_text(equation: Equation, names: Names) -> str:
    params = ", ".join(f"{key}={param_text(value)}" for key, value in equation.params.items())
    return f"{equation.primitive.name}{f'[{params}]' * bool(params)}({', '.join(map(names.use, equation.inputs))})"


def _lines(program: Program, names: Names) -> Iterator[str]:
    yield f"program({', '.join(map(names.declare, program.inputs))}):"
    for equation in program.equations:
        call = call_text(equation, names)
        yield f"  {', '.join(map(names.declare, equation.outputs))} = {call}" if equation.outputs else f"  {call}"
        for inner in equation.subprograms():
            yield from ("    " + line for line in _lines(inner, names))
    yield f"  return {', '.join(map(names.use, program.outputs))}".rstrip()


def render(program: Program) -> str:
    return "\n".join(_lines(program, Names()))
