"""Calling a `Program`, which takes flat lists of arrays, with the arguments of the function that it came from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fad.core import tree
from fad.core.errors import ArgumentError
from fad.core.program import Program, type_of
from fad.core.staging import evaluate
from fad.core.tracing import Array
from fad.core.values import PYTHON_SCALARS, as_value, handed_out, is_number


class Skeleton(NamedTuple):
    """A pytree without its numbers: the structure, and the other leaves by their positions."""

    structure: tree.Structure
    static: tuple[tuple[int, Any], ...]

    def filled(self, numbers: Iterable[Array]) -> Any:
        leaves = list(numbers)
        for position, leaf in self.static:
            leaves.insert(position, leaf)
        return tree.assemble(self.structure, iter(leaves))


def split_numbers(x: Any) -> tuple[list[Any], Skeleton]:
    """The leaves of a pytree that are numbers or arrays, and all the rest of it."""
    leaves, structure = tree.flatten(x)
    static = tuple([(i, leaf) for i, leaf in enumerate(leaves) if not is_number(leaf)])
    return [leaf for leaf in leaves if is_number(leaf)] if static else leaves, Skeleton(structure, static)


class Signature(NamedTuple):
    arguments: Skeleton  # of (args, kwargs)
    result: Skeleton
    captured: Sequence[Array] = ()  # the outer tracers that the function closed over
    weak: Sequence[int] = ()  # the results that are Python scalars

    def returned(self, results: list[Array]) -> Any:
        for i in self.weak:
            results[i] = results[i].item()
        return self.result.filled(results)


def call_program(program: Program, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Check the arguments against the program's inputs, and interpret it."""
    signature: Signature | None = program.signature
    given: list[Any] = list(args)
    if signature is not None:
        numbers, skeleton = split_numbers((args, kwargs))
        tree.flatten_like(signature.arguments.structure, (args, kwargs), "(args, kwargs)")
        if skeleton.static != signature.arguments.static:
            raise ArgumentError("an argument that is not a number differs from the one traced; call make_program again")
        given = [*signature.captured, *numbers]
    if len(given) != len(program.inputs):
        raise ArgumentError(f"the program takes {len(program.inputs)} arrays, but got {len(given)}")
    values = []
    for number, (x, var) in enumerate(zip(given, program.inputs, strict=True)):
        value = as_value(x)
        if type(x) in PYTHON_SCALARS and "biufc".index(value.dtype.kind) <= "biufc".index(var.type.dtype.kind):
            value = var.type.dtype.type(x)
        if type_of(value) != var.type:
            raise ArgumentError(
                f"input {number} of the program is {var.type}, but got {type_of(value)}; call make_program again"
            )
        values.append(value)
    results = [handed_out(x) for x in evaluate(program, values)]
    return results if signature is None else signature.returned(results)
