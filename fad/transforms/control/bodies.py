"""Recording the functions that control flow runs, and what the rules need to know about such programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.backends import compile_program
from fad.capture import hooked
from fad.core import tree
from fad.core.arrays import Array
from fad.core.context import debugging_nans, no_outer_writes_scope
from fad.core.errors import ArgumentError
from fad.core.ir import Equation, Program, Type, Var, all_equations, type_of
from fad.core.primitive import Primitive
from fad.core.signature import Skeleton, split_numbers
from fad.core.staging import StagingTrace, capture_key
from fad.core.tracing import WEAK, Kind, Tracer
from fad.core.values import as_result, as_value, kind_of
from fad.primitives.control import ControlParams
from fad.primitives.writes import Write
from fad.transforms.arguments import private_value, warn_of_labels

FEW_STEPS = 32
"""So few steps of a loop that interpreting them costs less than compiling it, whatever they copy."""

_LARGE_BUFFER = 2048  # elements


class Operands(NamedTuple):
    """The numbers in a pytree, as they are now, and the rest of it."""

    values: list[Array]
    kinds: list[Kind]
    skeleton: Skeleton

    @classmethod
    def of(cls, x: Any, *, copy: bool = True) -> Operands:
        warn_of_labels(x)
        numbers, skeleton = split_numbers(x)
        values = [private_value(n) if copy or type(n) is Tracer else as_value(n) for n in numbers]
        return cls(values, [kind_of(n) for n in numbers], skeleton)


class Body(NamedTuple):
    """A recorded function. Its program takes the `captured` outer tracers ahead of the arguments."""

    program: Program
    captured: list[Tracer]
    kinds: list[Kind]  # of the results
    result: Skeleton

    def returned(self, values: Sequence[Array]) -> Any:
        return self.result.filled(map(as_result, values))


def check_callable(f: Any, name: str) -> None:
    if not callable(f):
        raise ArgumentError(
            f"{name} expected a function, but got {type(f).__name__}. Check the order of its arguments, and pass a "
            "function without calling it, or a lambda"
        )


def record_body(
    f: Callable[..., Any], arguments: Operands, name: str, *, examples: bool = False, flatten: Any = split_numbers
) -> Body:
    """Record `f` on a tuple of arguments. Their values may be mere types; as `examples`, `f` may branch on them."""
    with StagingTrace(name) as trace:
        inputs = [trace.new_input(type_of(x), x if examples else None) for x in arguments.values]
        for tracer, kind in zip(inputs, arguments.kinds, strict=True):
            tracer._kind = kind
        token = no_outer_writes_scope.set(trace)
        try:
            out, result = flatten(hooked(f)(*arguments.skeleton.filled(inputs)))
        finally:
            no_outer_writes_scope.reset(token)
        return Body(*trace.finish([as_value(x) for x in out]), [kind_of(x) for x in out], result)


def numbers_like(skeleton: Skeleton, x: Any, name: str) -> list[Any]:
    """The numbers in `x`, which must be like `skeleton` in all else."""
    if x is None and skeleton.structure.n_leaves:
        raise ArgumentError(f"{name} is None; is a `return` missing?")
    leaves = tree.flatten_like(skeleton.structure, x, name)
    numbers, found = split_numbers(x)
    if not all(map(tree.is_leaf, leaves)) or found.static != skeleton.static:
        raise ArgumentError(f"{name} should have the structure {skeleton.structure}, and differ only in its numbers")
    return numbers


def path_of(skeleton: Skeleton, number: int) -> str:
    static = dict(skeleton.static)
    return [path for i, path in enumerate(skeleton.structure.paths()) if i not in static][number]


def adopts(weak: Type, kind: Kind, other: Type) -> bool:
    """Whether a Python scalar would take on another dtype in arithmetic."""
    python = weak.dtype.type(0).item()
    return kind is WEAK and weak.dtype != other.dtype and np.result_type(python, other.dtype) == other.dtype


def run_compiled(primitive: Primitive, args: Sequence[Array], params: ControlParams) -> list[Array]:
    """Run one loop on plain arrays, compiled by the NumPy back end."""
    inputs, outputs = tuple([Var(type_of(x)) for x in args]), tuple(map(Var, params.output_types))
    equation = Equation(primitive, inputs, outputs, params._asdict())
    return compile_program(Program(inputs, [equation], outputs), "numpy")(*args)


def gains_from_compiling(body: Program) -> bool:
    """Whether the body of a loop writes to a large buffer, which the interpreter would copy at every step."""
    return not debugging_nans.get() and any(
        isinstance(e.primitive, Write) and e.outputs[0].type.size >= _LARGE_BUFFER for e in all_equations(body)
    )


def sharing_captured(*parts: Body) -> tuple[list[Tracer], list[Program]]:
    """All that some bodies captured, once each, and their programs, which now take all of it."""
    keys = [list(map(capture_key, body.captured)) for body in parts]
    captured = {key: x for own, body in zip(keys, parts, strict=True) for key, x in zip(own, body.captured)}
    programs = []
    for own, (program, *_) in zip(keys, parts, strict=True):
        known = dict(zip(own, program.inputs, strict=False))
        leading = [known.get(key) or Var(type_of(x)) for key, x in captured.items()]
        programs.append(Program([*leading, *program.inputs[len(own) :]], program.equations, program.outputs))
    return list(captured.values()), programs
