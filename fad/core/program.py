"""The `Program` that users get, which can be called, printed and drawn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fad.core import ir, tree
from fad.core.drawing import as_dot, as_svg
from fad.core.errors import ArgumentError
from fad.core.interpreter import evaluate
from fad.core.ir import Equation, Literal, Type, Var, type_of
from fad.core.printer import render
from fad.core.signature import Signature, split_numbers
from fad.core.values import PYTHON_SCALARS, as_result, as_value

__all__ = ["Equation", "Literal", "Program", "TracedProgram", "Type", "Var"]  # released pickles look for them here


@dataclass(frozen=True, eq=False, repr=False)
class TracedProgram(ir.Program):
    """A callable program. With a `signature` it takes and returns the traced function's pytrees, else flat lists."""

    signature: Signature | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Check the arguments against the inputs, and interpret the program."""
        signature = self.signature
        given: list[Any] = list(args)
        if signature is not None:
            numbers, skeleton = split_numbers((args, kwargs))
            tree.flatten_like(signature.arguments.structure, (args, kwargs), "(args, kwargs)")
            if skeleton.static != signature.arguments.static:
                raise ArgumentError(
                    "an argument that is not a number differs from the one traced; call make_program again"
                )
            given = [*signature.captured, *numbers]
        if len(given) != len(self.inputs):
            raise ArgumentError(f"the program takes {len(self.inputs)} arrays, but got {len(given)}")
        values = []
        for number, (x, var) in enumerate(zip(given, self.inputs, strict=True)):
            value = as_value(x)
            if type(x) in PYTHON_SCALARS and "biufc".index(value.dtype.kind) <= "biufc".index(var.type.dtype.kind):
                value = var.type.dtype.type(x)
            if type_of(value) != var.type:
                raise ArgumentError(
                    f"input {number} of the program is {var.type}, but got {type_of(value)}; call make_program again"
                )
            values.append(value)
        results = [as_result(x) for x in evaluate(self, values)]
        return results if signature is None else signature.returned(results)

    def to_dot(self) -> str:
        """The graph of the program as Graphviz text. A long program is abridged in the middle.

        >>> print(fad.make_program(np.sin)(1.0).to_dot())
        digraph program {
          node [shape=box, style=rounded, fontname="monospace"];
          n0 [label="input\\na:f64[]"];
          n1 [label="sin(a)\\nb:f64[]"];
          n2 [label="return b"];
          n0 -> n1;
          n1 -> n2;
        }
        """
        return as_dot(self)

    def _repr_svg_(self) -> str:
        return as_svg(self)

    def __repr__(self) -> str:
        return render(self)


Program = TracedProgram
"""The public name of `TracedProgram`, which annotations and released pickles use."""
