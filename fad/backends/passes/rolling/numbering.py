"""A program as arrays of integers, in which repeats can be sought at NumPy's speed."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from fad.core.ir import Atom, Equation, Literal, Program

#: The primitives that take a fixed window, each with its counterpart that takes positions as operands.
WINDOWED = {"slice": "gather", "embed": "scatter", "set_slice": "scatter", "add_slice": "scatter_add"}

_COMPARED_BYTES = 1 << 16  # larger constants are equal only if they are one object


class Numbering:
    """Variables count up from 0 in the order of their assignment, and constants down from -1. `atoms` takes either.

    Equation `e` has the kind `kinds[e]`, reads `reads[first_read[e] : first_read[e + 1]]`, and assigns the numbers from
    `first_result[e]` on. Equations of one kind differ only in their operands and in where their windows start.
    """

    def __init__(self, program: Program) -> None:
        equations = program.equations
        variables = [*program.inputs, *[v for equation in equations for v in equation.outputs]]
        operands = [*[a for equation in equations for a in equation.inputs], *program.outputs]
        numbers: dict[Atom, int] = dict(zip(variables, itertools.count()))
        constants: dict[Hashable, int] = {}
        for literal in [a for a in operands if type(a) is Literal]:
            numbers[literal] = constants.setdefault(_content(literal.value), ~len(constants))
        literals = {numbers[a]: a for a in itertools.islice(numbers, len(variables), None)}
        kinds: dict[Hashable, int] = {}

        self.atoms: list[Atom] = [*variables, *reversed(literals.values())]
        self.n_variables = len(variables)
        self.kinds = np.array([kinds.setdefault(_kind(equation), len(kinds)) for equation in equations], int)
        self.text = "".join(map(chr, (self.kinds % sys.maxunicode).tolist()))  # for `str.find`
        self.reads = np.array([numbers[a] for a in operands], int)  # the program's outputs come last
        self.first_read = np.cumsum([0, *[len(equation.inputs) for equation in equations]])
        self.first_result = np.cumsum([len(program.inputs), *[len(equation.outputs) for equation in equations]])
        self.last_read = np.full(len(self.atoms), -1)  # as a position in `reads`
        np.maximum.at(self.last_read, self.reads, np.arange(len(operands)))


def _content(value: Any) -> Hashable:
    return (value.dtype, value.shape, value.tobytes()) if value.nbytes <= _COMPARED_BYTES else id(value)


def _kind(equation: Equation) -> Hashable:
    primitive, inputs, outputs, params, _ = equation
    kind = primitive, *[a.type for a in inputs + outputs]
    if not params:
        return kind
    if primitive.name in WINDOWED:
        return kind, *[i if type(i) is range and not i else getattr(i, "step", 0) for i in params["index"]]
    # Of a function with rules of its own, a back end reads nothing but the program.
    return kind, _comparable(params["inline"] if "inline" in params else tuple(params.items()))


def _comparable(param: Any) -> Any:
    """Equal only for parameters that mean the same."""
    if isinstance(param, Program):
        numbering = Numbering(param)
        constants = [_content(a.value) for a in numbering.atoms if isinstance(a, Literal)]
        equations = [(_kind(equation), equation.params.get("index")) for equation in param.equations]
        return tuple(param.input_types), tuple(equations), numbering.reads.tobytes(), tuple(constants)
    if type(param) is tuple:
        return tuple(map(_comparable, param))
    if isinstance(param, np.ndarray | np.generic | float):
        return _content(np.asarray(param))
    try:
        hash(param)
    except TypeError:
        return id(param)
    return type(param), param
