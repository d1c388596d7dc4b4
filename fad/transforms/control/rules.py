"""Differentiating and batching a `Program`, as the rules of control flow do to its bodies."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fad.core.arrays import Array
from fad.core.interpreter import evaluate
from fad.core.ir import Atom, Program, Type, Var
from fad.core.primitive import Flags
from fad.core.staging import stage
from fad.core.values import is_inexact
from fad.primitives.elementwise import where
from fad.primitives.gather import gather
from fad.primitives.movement import reshaped, with_batch_axis
from fad.primitives.reductions import argmax
from fad.primitives.rules import Unmapped
from fad.transforms.autodiff.forward import push_forward
from fad.transforms.autodiff.tape import Tape, pull_back
from fad.transforms.batching.trace import run_batched
from fad.transforms.masks import instantiate_zeros, merge, select


def as_function(program: Program) -> Callable[..., list[Array]]:
    return lambda *args: evaluate(program, args)


def active_outputs(program: Program, needs_grad: Sequence[bool]) -> Flags:
    """Which outputs can have a derivative with respect to the `needs_grad` inputs."""
    active: set[Atom] = set(select(needs_grad, program.inputs))
    for equation in program.equations:
        primitive: Any = equation.primitive
        flags = tuple([a in active for a in equation.inputs])
        if primitive.differentiable and True in flags:
            reached = primitive.active(flags, equation.params) or [True] * len(equation.outputs)
            active.update(v for v in select(reached, equation.outputs) if is_inexact(v.type))
    return tuple([a in active for a in program.outputs])


_probed: weakref.WeakKeyDictionary[Program, dict[tuple[int, Flags], Flags]] = weakref.WeakKeyDictionary()


def mapped_outputs(program: Program, size: int, mapped: Flags) -> Flags:
    """Which outputs differ across a batch when the `mapped` inputs do.

    Answers are kept, or the work would multiply with each level of nested loops.
    """
    found = _probed.setdefault(program, {})

    def probe(*args: Array) -> list[Array]:
        found[size, mapped] = run_batched(as_function(program), size, mapped, args)[1]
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


def active_in_loop(body: Program, needs_grad: Flags, carry: slice) -> tuple[Flags, Flags]:
    return around_loop(functools.partial(active_outputs, body), needs_grad, carry)


def jvp_program(program: Program, args: Sequence[Array], tangents: Sequence[Array], active: Flags) -> tuple[Any, Any]:
    out, jvp_program = push_forward(as_function(program), args, tangents)
    return out, instantiate_zeros(active, jvp_program, out)


def vjp_program(
    program: Program,
    args: Sequence[Array],
    needs_grad: Flags,
    gs: Sequence[Array],
    totals: Sequence[Array] = (),
    saved: Iterable[tuple[Var, Array]] = (),
) -> list[Array]:
    """Run a program again and pull `gs` back to its `needs_grad` inputs. The first of those are added to `totals`.

    Variables whose values were `saved` take those, which leaves their own computation for a compiler to remove.
    """
    tape = Tape("grad")

    def with_value(value: Array, computed: Array) -> Array:
        return tape.wrap(value, tape.split([computed])[1][0])

    def run(*variables: Array) -> list[Array]:
        inputs, edits = merge(needs_grad, variables, args), {var: functools.partial(with_value, x) for var, x in saved}
        # An input that is also a result starts from its total, so a sparse cotangent is added to it in place.
        return evaluate(program, inputs, edits) + inputs[: len(totals)]

    return instantiate_zeros(
        needs_grad, merge(needs_grad, pull_back(run, select(needs_grad, args), [*gs, *totals], tape)), args
    )


def all_mapped(values: Sequence[Array], size: int, given: Sequence[bool], mapped: Sequence[bool]) -> list[Array]:
    """Values that have a batch axis where `given` says, with one wherever `mapped` says."""
    return [with_batch_axis(x, size, g) if m else x for x, g, m in zip(values, given, mapped, strict=True)]


def vmap_program(program: Program, size: int, mapped: Flags, args: Sequence[Array], mapped_out: Flags) -> list[Array]:
    out, given = run_batched(as_function(program), size, mapped, args)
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
