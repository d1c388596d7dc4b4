"""Recording the functions that control flow runs, and what the rules need to know about such programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.backends import compile_program
from fad.capture import hooked
from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.context import debugging_nans, no_outer_writes_scope
from fad.core.errors import ArgumentError, NoValueError
from fad.core.ir import Equation, Program, Type, Var, all_equations, type_of
from fad.core.primitive import Primitive
from fad.core.signature import Skeleton, split_numbers
from fad.core.sites import Site
from fad.core.staging import capture_key
from fad.core.stateful import StatefulTrace
from fad.core.tracing import WEAK, Kind, Tracer
from fad.core.values import as_result, as_value, kind_of
from fad.primitives.control import ControlParams, control_params
from fad.primitives.writes import Write
from fad.transforms.arguments import private_value, warn_of_labels
from fad.transforms.regions import Obstacle, explored, with_reason

FEW_STEPS = 32
"""Up to this many iterations, interpreting a loop costs less than compiling it, even if each one copies its arrays."""

_LARGE_ARRAY = 2048  # elements


class Operands(NamedTuple):
    """A flattened pytree: a snapshot of each number or array, its kind, and the skeleton that holds the rest."""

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
        """The function's result as a pytree, from the outputs of its program."""
        return self.result.filled(map(as_result, values))


def check_callable(f: object, name: str) -> None:
    if not callable(f):
        raise ArgumentError(
            f"{name} expected a function, but got {type(f).__name__}. Check the order of its arguments, and pass a "
            "function without calling it, or a lambda"
        )


def record_body(
    f: Callable[..., Any],
    arguments: Operands,
    name: str,
    *,
    examples: bool = False,
    stores_own: bool = True,
    flatten: Callable[[Any], tuple[Sequence[ArrayLike], Skeleton]] = split_numbers,
) -> Body:
    """Record `f`, applied to a tuple of arguments, as a program. It may not write to arrays made outside it.

    With `examples`, `f` may branch on the arguments' values. Without, only their types are read, and a `Type` will do.
    With `stores_own`, the program stores the last state of each generator that `f` makes.
    """
    try:
        return _recorded(lambda args: hooked(f)(*args), arguments, name, examples, stores_own, flatten)
    except NoValueError as error:
        if examples:
            raise
        refusal = error
    try:  # Python has branched on the arguments
        return _recorded(
            lambda args: explored(lambda: hooked(f)(*args)), arguments, name, examples, stores_own, flatten
        )
    except Obstacle as obstacle:
        raise with_reason(refusal, obstacle) from None


def _recorded(
    call: Callable[[Any], Any],
    arguments: Operands,
    name: str,
    examples: bool,
    stores_own: bool,
    flatten: Callable[[Any], Any],
) -> Body:
    with StatefulTrace(name, has_examples=examples, stores_own=stores_own) as trace:
        inputs = [trace.new_input(type_of(x), x if examples else None) for x in arguments.values]
        for tracer, kind in zip(inputs, arguments.kinds, strict=True):
            tracer._kind = kind
        token = no_outer_writes_scope.set(trace)
        try:
            out, result = flatten(call(arguments.skeleton.filled(inputs)))
        finally:
            no_outer_writes_scope.reset(token)
        return Body(*trace.finish([as_value(x) for x in out]), [kind_of(x) for x in out], result)


def numbers_like(skeleton: Skeleton, x: Any, name: str) -> list[ArrayLike]:
    """The numbers in `x`, whose structure and other leaves must be those of `skeleton`."""
    if x is None and skeleton.structure.n_leaves:
        raise ArgumentError(f"{name} is None; is a `return` missing?")
    leaves = tree.flatten_like(skeleton.structure, x, name)
    numbers, found = split_numbers(x)
    if not all(map(tree.is_leaf, leaves)) or found.static != skeleton.static:
        raise ArgumentError(f"{name} should have the structure {skeleton.structure}, and differ only in its numbers")
    return numbers


def path_of(skeleton: Skeleton, number: int) -> str:
    """The path, such as `[0]['w']`, of the skeleton's numeric leaf at this position, for an error message."""
    static = dict(skeleton.static)
    return [path for i, path in enumerate(skeleton.structure.paths()) if i not in static][number]


def adopts(weak: Type, kind: Kind, other: Type) -> bool:
    """Whether a value of type `weak` is a Python scalar that NumPy's promotion would give the dtype of `other`."""
    python = weak.dtype.type(0).item()
    return kind is WEAK and weak.dtype != other.dtype and np.result_type(python, other.dtype) == other.dtype


def run_compiled(primitive: Primitive, args: Sequence[Array], params: ControlParams) -> list[Array]:
    """Run one loop on plain arrays, compiled by the NumPy back end."""
    inputs, outputs = tuple([Var(type_of(x)) for x in args]), tuple(map(Var, params.output_types))
    equation = Equation(primitive, inputs, outputs, params._asdict())
    return compile_program(Program(inputs, [equation], outputs), "numpy")(*args)


def gains_from_compiling(body: Program) -> bool:
    """Whether the body of a loop writes to a large array, which the interpreter would copy in every iteration."""
    return not debugging_nans.get() and any(
        isinstance(e.primitive, Write) and e.outputs[0].type.size >= _LARGE_ARRAY for e in all_equations(body)
    )


def without_sites(program: Program) -> Program:
    """A body that reverse mode runs again. Its special points were looked for the first time."""

    def stripped(equation: Equation) -> Equation:
        if (control := control_params(equation)) is not None:
            programs = list(map(without_sites, control.programs))
            params = control.with_programs(programs, len(equation.inputs[control.consts]))
            return equation._replace(params=params._asdict())
        return equation._replace(origin=None) if type(equation.origin) is Site else equation

    if debugging_nans.get() or not any(type(e.origin) is Site for e in all_equations(program)):
        return program
    return Program(program.inputs, list(map(stripped, program.equations)), program.outputs)


def sharing_captured(*parts: Body) -> tuple[list[Tracer], list[Program]]:
    """The tracers that any of the bodies captured, without repeats, and their programs changed to take them all."""
    keys = [list(map(capture_key, body.captured)) for body in parts]
    captured = {key: x for own, body in zip(keys, parts, strict=True) for key, x in zip(own, body.captured)}
    programs = []
    for own, (program, *_) in zip(keys, parts, strict=True):
        known = dict(zip(own, program.inputs, strict=False))
        leading = [known.get(key) or Var(type_of(x)) for key, x in captured.items()]
        programs.append(Program([*leading, *program.inputs[len(own) :]], program.equations, program.outputs))
    return list(captured.values()), programs
