"""The intermediate representation (IR). A `Program` is a typed list of equations, like a jaxpr.

Tracers record it, and every transform and back end reads it. It is plain data: see `printer` and `interpreter`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fad.process.locks import cached_attribute

if TYPE_CHECKING:
    from fad.core.primitive import Primitive
    from fad.core.sites import Site


class Type(NamedTuple):
    """The shape and dtype of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        name = "bool" if self.dtype.kind == "b" else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        return f"{name}[{','.join(map(str, self.shape))}]"


def type_of(x: Any) -> Type:
    """The type of an array, a NumPy scalar or a tracer."""
    return tuple.__new__(Type, (x.shape, x.dtype))  # twice as fast as Type(...)


class Var:
    """An SSA variable: it is assigned exactly once, as an input or by an equation."""

    __slots__ = ("type",)

    def __init__(self, type: Type) -> None:
        self.type = type


class Literal:
    """A constant: a NumPy scalar, or an array that is never mutated."""

    __slots__ = ("type", "value")

    def __init__(self, value: Any) -> None:
        self.value = value[()] if value.ndim == 0 else value
        self.type = type_of(value)


Atom = Var | Literal


def bytes_of(x: Atom) -> int:
    return x.type.size * x.type.dtype.itemsize


class Equation(NamedTuple):
    """`outputs = primitive[params](inputs)`.

    `origin` is the `Site` of a switch. Other equations have one only under `nans.with_lines`: the user's line.
    """

    primitive: Primitive
    inputs: tuple[Atom, ...]
    outputs: tuple[Var, ...]
    params: Mapping[str, Any]
    origin: str | Site | None = None

    def subprograms(self) -> Iterator[Program]:
        for param in self.params.values():
            for item in param if type(param) is tuple else (param,):
                if isinstance(item, Program):
                    yield item

    @property
    def has_effect(self) -> bool:
        """Whether the equation has a side effect, and so must run even if nothing reads its outputs."""
        return self.primitive.effect or any(e.has_effect for p in self.subprograms() for e in p.equations)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A function from a flat list of arrays to another. It is never changed once built."""

    inputs: Sequence[Var]
    equations: Sequence[Equation]
    outputs: Sequence[Atom]

    @property
    def input_types(self) -> list[Type]:
        return [v.type for v in self.inputs]

    @property
    def output_types(self) -> list[Type]:
        return [a.type for a in self.outputs]

    @cached_attribute
    def last_uses(self) -> list[list[Var]]:
        """For each equation, the variables that are dead after it."""
        needed: set[Atom] = set(self.outputs)
        dying: list[list[Var]] = []
        for equation in reversed(self.equations):
            dying.append([])
            for atom in (*equation.outputs, *equation.inputs):
                if isinstance(atom, Var) and atom not in needed:
                    needed.add(atom)
                    dying[-1].append(atom)
        return dying[::-1]

    def check(self) -> None:
        """Raise `TypeError` unless each variable is assigned once, before its use, with its primitive's type."""
        known = set(self.inputs)

        def require_known(atoms: Sequence[Atom], place: str) -> None:
            if any(isinstance(a, Var) and a not in known for a in atoms):
                raise TypeError(f"{place} reads a variable that has not been assigned")

        for number, equation in enumerate(self.equations):
            place = f"equation {number} ({equation.primitive.name})"
            require_known(equation.inputs, place)
            types = equation.primitive.output_types([a.type for a in equation.inputs], equation.params)
            if types != [v.type for v in equation.outputs]:
                raise TypeError(f"{place} should give {', '.join(map(str, types))}")
            if not known.isdisjoint(equation.outputs):
                raise TypeError(f"{place} assigns a variable again")
            known.update(equation.outputs)
            for inner in equation.subprograms():
                inner.check()
        require_known(self.outputs, "the result")


def all_equations(program: Program) -> Iterator[Equation]:
    """The equations of a program and of its subprograms, at any depth."""
    for equation in program.equations:
        yield equation
        for inner in equation.subprograms():
            yield from all_equations(inner)
