"""Recording the functions that control flow runs, and what the rules need to know about such programs."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.backends import compile_program
from fad.capture import hooked
from fad.core import nans, tree
from fad.core.errors import ArgumentError
from fad.core.program import Atom, Equation, Program, Type, Var, all_equations, type_of
from fad.core.signature import Skeleton, split_numbers
from fad.core.staging import StagingTrace, capture_key, evaluate, stage
from fad.core.tracing import WEAK, Array, Kind, Tracer, sealing
from fad.core.values import as_value, handed_out, is_inexact, kind_of
from fad.primitives.elementwise import where
from fad.primitives.gather import gather
from fad.primitives.movement import reshaped, with_batch_axis
from fad.primitives.reductions import argmax
from fad.primitives.rules import Flags, Operation, Params, Unmapped, zeros
from fad.primitives.writes import Write
from fad.transforms.arguments import private_value, warn_of_labels
from fad.transforms.batching import run_batched
from fad.transforms.forward import push_forward
from fad.transforms.tape import Tape, pull_back, spread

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
        return self.result.filled(map(handed_out, values))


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
            tracer.kind = kind
        token = sealing.set(trace)
        try:
            out, result = flatten(hooked(f)(*arguments.skeleton.filled(inputs)))
        finally:
            sealing.reset(token)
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


class Holder(Operation):
    """A primitive that holds programs. Subclasses define `run`, `types`, `batched`, `forward` and `vjp`.

    One that has `adds_to(params)`, a slice of its operands, finds their cotangents so far in `params["totals"]` of its
    `vjp`, and returns them with its own added.
    """

    differentiable = True
    run: Callable[..., list[Array]]
    types: Callable[..., Sequence[Type]]
    batched: Callable[..., Sequence[Any]]

    def __init__(self, name: str) -> None:
        super().__init__(name, self.run, self.types, self.batched, multiple=True)

    def jvp(self, tangents: Sequence[Array], out: Any, args: Sequence[Array], params: Params) -> Any:
        return self.forward(args, tangents, params)[1]

    def run_compiled(self, args: Sequence[Any], params: Params) -> list[Any]:
        inputs = tuple([Var(type_of(x)) for x in args])
        outputs = tuple(map(Var, self.output_types([var.type for var in inputs], params)))
        return compile_program(Program(inputs, [Equation(self, inputs, outputs, params)], outputs), "numpy")(*args)


def gains_from_compiling(body: Program) -> bool:
    """Whether the body of a loop writes to a large buffer, which the interpreter would copy at every step."""
    return not nans.watching.get() and any(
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


def runner(program: Program) -> Callable[..., list[Array]]:
    return lambda *args: evaluate(program, args)


def present(xs: Sequence[Any]) -> Flags:
    return tuple([x is not None for x in xs])


def kept(flags: Sequence[bool], xs: Sequence[Any]) -> list[Any]:
    return [x for flag, x in zip(flags, xs, strict=True) if flag]


def filled(flags: Sequence[bool], derivatives: Sequence[Array], likes: Sequence[Any]) -> list[Array]:
    """Derivatives that are arrays exactly where `flags` is true, so that every step or branch has the same."""
    rows = zip(flags, derivatives, likes, strict=True)
    return [None if not flag else zeros(like) if d is None else d for flag, d, like in rows]


def active_outputs(program: Program, wanted: Sequence[bool]) -> Flags:
    """Which outputs can have a derivative with respect to the `wanted` inputs."""
    active: set[Atom] = set(kept(wanted, program.inputs))
    for equation in program.equations:
        primitive: Any = equation.primitive
        flags = tuple([a in active for a in equation.inputs])
        if primitive.differentiable and True in flags:
            reached = primitive.active(flags, equation.params) or [True] * len(equation.outputs)
            active.update(v for v in kept(reached, equation.outputs) if is_inexact(v.type))
    return tuple([a in active for a in program.outputs])


_probed: weakref.WeakKeyDictionary[Program, dict[tuple[int, Flags], Flags]] = weakref.WeakKeyDictionary()


def mapped_outputs(program: Program, size: int, mapped: Flags) -> Flags:
    """Which outputs differ across a batch when the `mapped` inputs do.

    Answers are kept, or the work would multiply with each level of nested loops.
    """
    found = _probed.setdefault(program, {})

    def probe(*args: Array) -> list[Array]:
        found[size, mapped] = run_batched(runner(program), size, mapped, args)[1]
        return []

    if (size, mapped) not in found:
        types = [Type((size, *t.shape), t.dtype) if m else t for t, m in zip(program.input_types, mapped, strict=True)]
        stage(probe, types, "vmap")
    return found[size, mapped]


def around_loop(reach: Callable[[Flags], Flags], flags: Flags, carry: slice) -> tuple[Flags, Flags]:
    """Spread flags on a body's inputs through its carry until nothing changes. Gives the inputs' and the outputs'."""
    while True:
        out = reach(flags)
        grown = tuple([a or b for a, b in zip(flags[carry], out, strict=False)])
        if grown == flags[carry]:
            return flags, grown + out[len(grown) :]
        flags = flags[: carry.start] + grown + flags[carry.stop :]


def active_in_loop(body: Program, wanted: Flags, carry: slice) -> tuple[Flags, Flags]:
    return around_loop(functools.partial(active_outputs, body), wanted, carry)


def pushed(program: Program, args: Sequence[Array], tangents: Sequence[Array], active: Flags) -> tuple[Any, Any]:
    out, pushed = push_forward(runner(program), args, tangents)
    return out, filled(active, pushed, out)


def pulled(
    program: Program,
    args: Sequence[Array],
    wanted: Flags,
    gs: Sequence[Array],
    totals: Sequence[Array] = (),
    saved: Iterable[tuple[Var, Array]] = (),
) -> list[Array]:
    """Run a program again and pull `gs` back to its `wanted` inputs. The first of those are added to `totals`.

    Variables whose values were `saved` take those, which leaves their own computation for a compiler to remove.
    """
    tape = Tape("grad")

    def with_value(value: Array, computed: Array) -> Array:
        return tape.wrap(value, tape.split([computed])[1][0])

    def run(*variables: Array) -> list[Array]:
        inputs, edits = spread(wanted, variables, args), {var: functools.partial(with_value, x) for var, x in saved}
        # An input that is also a result starts from its total, so a sparse cotangent is added to it in place.
        return evaluate(program, inputs, edits) + inputs[: len(totals)]

    return filled(wanted, spread(wanted, pull_back(run, kept(wanted, args), [*gs, *totals], tape)), args)


def all_mapped(values: Sequence[Array], size: int, given: Sequence[bool], mapped: Sequence[bool]) -> list[Array]:
    """Values that have a batch axis where `given` says, with one wherever `mapped` says."""
    return [with_batch_axis(x, size, g) if m else x for x, g, m in zip(values, given, mapped, strict=True)]


def batched_as(program: Program, size: int, mapped: Flags, args: Sequence[Array], mapped_out: Flags) -> list[Array]:
    out, given = run_batched(runner(program), size, mapped, args)
    return all_mapped(out, size, given, mapped_out)


def marked(values: Sequence[Array], mapped: Sequence[bool]) -> list[Any]:
    return [x if m else Unmapped(x) for x, m in zip(values, mapped, strict=True)]


def by_lane(chosen: Array, a: Array, b: Array) -> Array:
    """For each member of a batch, `a` if it is `chosen` and otherwise `b`."""
    return where(reshaped(chosen, (*chosen.shape, *[1] * (len(a.shape) - 1))), a, b)


def only_lanes(chosen: Array, values: Sequence[Array], mapped: Sequence[bool]) -> list[Array]:
    """Batches in which a chosen member stands in for each of the others, on which a body might fail or never end."""
    first = argmax(chosen, axis=0)
    return [by_lane(chosen, x, gather(x, first, axes=(0,))) if m else x for x, m in zip(values, mapped, strict=True)]
