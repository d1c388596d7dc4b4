"""Differentiating and batching a `Program`, as the rules of control flow do to its bodies."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from fad.core.arrays import Array
from fad.core.interpreter import evaluate
from fad.core.ir import Atom, Program, Type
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
    active: set[Atom] = set(select(needs_grad[: len(program.inputs)], program.inputs))
    for equation in program.equations:
        primitive = equation.primitive
        flags = tuple([a in active for a in equation.inputs])
        if primitive.differentiable and True in flags:
            reached = primitive.active(flags, equation.params) or [True] * len(equation.outputs)
            active.update(v for v in select(reached, equation.outputs) if is_inexact(v.type))
    return tuple([a in active for a in program.outputs])


_probed: weakref.WeakKeyDictionary[Program, dict[tuple[int, Flags], Flags]] = weakref.WeakKeyDictionary()


def mapped_outputs(program: Program, size: int, mapped: Flags) -> Flags:
    """Which outputs differ across a batch when the `mapped` inputs do.

    Answers are cached, or the work would multiply with each level of nested loops.
    """
    found = _probed.setdefault(program, {})

    def probe(*args: Array) -> list[Array]:
        found[size, mapped] = run_batched(as_function(program), size, mapped, args)[1]
        return []

    if (size, mapped) not in found:
        types = [Type((size, *t.shape), t.dtype) if m else t for t, m in zip(program.input_types, mapped, strict=True)]
        stage(probe, types, "vmap")
    return found[size, mapped]


def propagate_through_carry(reach: Callable[[Flags], Flags], flags: Flags, carry: slice) -> tuple[Flags, Flags]:
    """Propagate flags on a body's inputs around its carry, to a fixed point. Gives those of the inputs and outputs.

    `reach` gives the flags of the body's outputs from those of its inputs.
    """
    while True:
        out = reach(flags)
        grown = tuple([a or b for a, b in zip(flags[carry], out, strict=False)])
        if grown == flags[carry]:
            return flags, grown + out[len(grown) :]
        flags = flags[: carry.start] + grown + flags[carry.stop :]


def active_in_loop(body: Program, needs_grad: Flags, carry: slice) -> tuple[Flags, Flags]:
    """Which of a loop body's inputs, and which of its outputs, can have a derivative in some iteration."""
    return propagate_through_carry(functools.partial(active_outputs, body), needs_grad, carry)


def jvp_program(
    program: Program, args: Sequence[Array], tangents: Sequence[Array | None], active: Flags
) -> tuple[list[Array], list[Any]]:
    """A program's outputs and their tangents, which are arrays where `active` is true and `None` elsewhere."""
    out, tangents_out = push_forward(as_function(program), args, tangents)
    return out, instantiate_zeros(active, tangents_out, out)


def vjp_program(
    program: Program,
    args: Sequence[Array],
    needs_grad: Flags,
    gs: Sequence[Array | None],
    totals: Sequence[Array | None] = (),
    run: Callable[[Tape, list[Array]], list[Array]] | None = None,
) -> list[Array | None]:
    """Run a program again and pull the cotangents `gs` back to its `needs_grad` inputs; the others get `None`.

    `totals` are the cotangents so far of the leading inputs, and are added in. `run(tape, inputs)` takes the place of
    the interpreter.
    """
    tape = Tape("grad")

    def outputs(*variables: Array) -> list[Array]:
        inputs = merge(needs_grad, variables, args)
        # An input that is also a result starts from its total, so a sparse cotangent is added to it in place.
        return (evaluate(program, inputs) if run is None else run(tape, inputs)) + inputs[: len(totals)]

    found = pull_back(outputs, select(needs_grad, args), [*gs, *totals], tape)
    return instantiate_zeros(needs_grad, merge(needs_grad, found), args)


def all_mapped(values: Sequence[Array], size: int, given: Sequence[bool], mapped: Sequence[bool]) -> list[Array]:
    """Broadcast values so that each that is `mapped` has a batch axis. Those that are `given` have one already."""
    return [with_batch_axis(x, size, g) if m else x for x, g, m in zip(values, given, mapped, strict=True)]


def vmap_program(program: Program, size: int, mapped: Flags, args: Sequence[Array], mapped_out: Flags) -> list[Array]:
    """Run a program on a batch. The outputs have a batch axis wherever `mapped_out` is true."""
    out, given = run_batched(as_function(program), size, mapped, args)
    return all_mapped(out, size, given, mapped_out)


def mark_unmapped(values: Sequence[Array], mapped: Sequence[bool]) -> list[Array | Unmapped]:
    """Results as a batching rule returns them: those with no batch axis are wrapped in `Unmapped`."""
    return [x if m else Unmapped(x) for x, m in zip(values, mapped, strict=True)]


def where_member(chosen: Array, a: Array, b: Array) -> Array:
    """For each member of a batch, `a` if it is `chosen` and otherwise `b`."""
    return where(reshaped(chosen, (*chosen.shape, *[1] * (len(a.shape) - 1))), a, b)


def replace_unchosen(chosen: Array, values: Sequence[Array], mapped: Sequence[bool]) -> list[Array]:
    """Replace each member that is not `chosen` with one that is, since a body might fail or never end on the others."""
    first = argmax(chosen, axis=0)
    return [
        where_member(chosen, x, gather(x, first, axes=(0,))) if m else x for x, m in zip(values, mapped, strict=True)
    ]
