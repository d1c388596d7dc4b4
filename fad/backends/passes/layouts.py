"""Lets native code read a transposed or Fortran-ordered argument in place, instead of copying it on each call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.core.ir import Equation, Program, Type, Var
from fad.primitives.movement import transpose

Compiled = Callable[..., list[Any]]


def compiled_for(examples: Sequence[Any], program: Program, build: Callable[[Program], Compiled]) -> Compiled:
    """`build(program)`, made for arguments that are laid out as `examples` are. Any others still work."""
    orders = {number: axes for number, x in enumerate(examples) if (axes := _memory_order(x))}
    if not orders:
        return build(program)
    inputs, restoring = list(program.inputs), []
    for number, axes in orders.items():
        x = inputs[number]
        inputs[number] = Var(Type(tuple(x.type.shape[axis] for axis in axes), x.type.dtype))
        restoring.append(Equation(transpose, (inputs[number],), (x,), {"axes": tuple(np.argsort(axes).tolist())}))
    run = build(Program(inputs, [*restoring, *program.equations], program.outputs))
    return lambda *args: run(*[x.transpose(orders[n]) if n in orders else x for n, x in enumerate(args)])


def _memory_order(x: np.ndarray) -> list[int] | None:
    """The transposition that makes `x` C-contiguous, if it needs one and there is one."""
    axes = sorted(range(x.ndim), key=lambda axis: -x.strides[axis])
    return axes if not x.flags.c_contiguous and x.transpose(axes).flags.c_contiguous else None
