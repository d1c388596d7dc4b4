"""What all solvers share: the primitive that pairs a solve with its rule, the check of convergence, and linear maps."""

from __future__ import annotations

import functools
import importlib.util
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.array.operands import converted
from fad.backends import compile_program
from fad.core.arrays import Array
from fad.core.errors import ConvergenceError
from fad.core.interpreter import evaluate
from fad.core.ir import Program, Type, type_of
from fad.core.primitive import Flags
from fad.core.staging import stage
from fad.core.values import is_inexact
from fad.primitives.checks import check
from fad.primitives.elementwise import as_dtype, stop_gradient
from fad.primitives.rules import zeros
from fad.transforms.autodiff.jacobians import unit_images
from fad.transforms.control.rules import jvp_program, vjp_program
from fad.transforms.custom.functions import Custom
from fad.transforms.custom.rules import Rule
from fad.transforms.masks import merge, nonzero_mask, select

MOST_DENSE = 300
"""The most unknowns for which a Jacobian is taken as dense without a look at its pattern."""

_compiled: weakref.WeakKeyDictionary[Program, Callable[..., list[Array]]] = weakref.WeakKeyDictionary()


def compiled(program: Program) -> Callable[..., list[Array]]:
    """A program compiled by the NumPy back end. That takes milliseconds, so it pays for a solver even outside `jit`."""
    if program not in _compiled:
        _compiled[program] = compile_program(program, "numpy")
    return _compiled[program]


def program_of(f: Callable[..., Sequence[Array]], likes: Sequence[Array | Type]) -> Program:
    """The program of a function that closes over no tracer."""
    return stage(f, [type_of(x) for x in likes], "a solver")[0]


class _Solver(Custom):
    @override
    def run(self, *args: Array, rule: Rule, inline: Any = None) -> list[Array]:
        return compiled(inline)(*args)


solver = _Solver("solver")
"""`solver(*args, rule=, inline=)` computes the `inline` program, and has the derivatives of the rule."""


def solved(rule: Rule, solve: Callable[..., Sequence[Array]], args: Sequence[Array]) -> list[Array]:
    """`solve(*args)`, with the derivatives of `rule`."""
    return solver(*args, rule=rule, inline=program_of(solve, args))


def require(condition: Array, *figures: Array, message: str) -> None:
    """Raise `ConvergenceError`, when the program runs, unless `condition`. `message` formats the `figures`."""
    check(condition, *figures, error=ConvergenceError, message=message)


def largest(x: Array) -> Array:
    """The maximum norm, which is NaN if any element is."""
    return np.max(np.abs(x), initial=0.0)


def tangent_of(program: Program, args: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
    """The tangent of a program's only result."""
    return jvp_program(program, args, tangents, (True,))[1][0]


def jacobian_of(program: Program, args: Sequence[Array], position: int) -> Array:
    """The Jacobian of a program's only result with respect to one of its arguments. Both are vectors."""
    chosen = [i == position for i in range(len(args))]
    size = max((v.type.size for equation in program.equations for v in equation.outputs), default=0)
    (columns,) = unit_images(
        lambda units: [tangent_of(program, args, merge(chosen, units))],
        [type_of(args[position])],
        program.output_types,
        size,
    )
    return columns.T


@functools.lru_cache(maxsize=8)
def jacobian_program(program: Program, position: int = -1) -> Program:
    """A program with the same inputs that computes `jacobian_of` this one."""
    return program_of(lambda *args: [jacobian_of(program, args, position % len(args))], program.input_types)


def pushforward_program(program: Program, position: int) -> Program:
    """A program for the tangent of this one's only result. Its last input is the tangent of the one at `position`."""
    chosen, types = [i == position for i in range(len(program.inputs))], program.input_types
    return program_of(lambda *a: [tangent_of(program, a[:-1], merge(chosen, a[-1:]))], [*types, types[position]])


def pullback_program(program: Program) -> Program:
    """A program for the cotangent of this one's last input. Its own last input is the cotangent of the only result."""
    nothing, types = [None] * (len(program.inputs) - 1), [*program.input_types, *program.output_types]
    return program_of(lambda *a: pulled_back(program, a[:-1], a[-1], nothing, to_next=True)[-1:], types)


def pulled_back(
    program: Program, args: Sequence[Array], g: Array, totals: Sequence[Array | None], *, to_next: bool
) -> list[Any]:
    """Add to the `totals` that are not `None` the cotangents of the leading inputs, from `g` of the only result.

    With `to_next`, the cotangent of the input after those is appended.
    """
    needs_grad = (*nonzero_mask(totals), to_next, *[False] * (len(args) - len(totals) - 1))
    return vjp_program(program, args, needs_grad, [g], totals)[: len(totals) + to_next]


def has_scipy() -> bool:
    """Whether large systems can be solved as sparse ones."""
    return importlib.util.find_spec("scipy") is not None


def at(program: Program, *args: Array) -> Array:
    """Evaluate a program that has one result."""
    return evaluate(program, args)[0]


def rescaled(args: Sequence[Array], tangents: Sequence[Array | None]) -> tuple[list[Array | None], Array]:
    """Tangents scaled to the size of their arguments, or to 1, to suit absolute tolerances; and the divisor used."""
    pairs = select(nonzero_mask(tangents), list(zip(args, tangents, strict=True)))
    sizes = [largest(stop_gradient(d) / np.maximum(np.abs(stop_gradient(x)), 1)) for x, d in pairs]
    size = functools.reduce(np.maximum, sizes)
    size = np.where(size > 0, size, 1)[()]
    return [None if d is None else converted(d / size, d.dtype) for d in tangents], size


def pulled_by_columns(
    push: Callable[[Sequence[Array | None]], Array], args: Sequence[Array], needs_grad: Flags, g: Array
) -> list[Array | None]:
    """Apply to `g` the transpose of `push`, a linear map of the tangents of `args`, by computing all its columns."""
    likes = select(needs_grad, args)
    # A complex argument has two directions for each element.
    domain = [Type((1 + (x.dtype.kind == "c"), *x.shape), np.finfo(x.dtype).dtype) for x in likes]
    if not any(t.size for t in domain):
        return [None] * len(args)

    def image(units: Sequence[Array]) -> list[Array]:
        return [push(merge(needs_grad, [u[0] if len(u) == 1 else u[0] + 1j * u[1] for u in units]))]

    if sum(t.size for t in domain) == 1:  # a batched loop takes far longer to record
        columns = image([np.ones(*t) for t in domain])[0][None]
    else:
        (columns,) = unit_images(image, domain, [type_of(g)], g.size)
    products = np.real(columns.reshape(len(columns), g.size) @ g.reshape(g.size))
    pieces = np.split(products, np.cumsum([t.size for t in domain])[:-1])
    parts = [piece.reshape(t.shape) for piece, t in zip(pieces, domain, strict=True)]
    cotangents = [p[0] if len(p) == 1 else p[0] - 1j * p[1] for p in parts]
    return merge(needs_grad, [as_dtype(c, x.dtype) for c, x in zip(cotangents, likes, strict=True)])


def constants(args: Sequence[Array]) -> list[Array]:
    """The same values, with no derivatives."""
    return [stop_gradient(x) if is_inexact(x) else x for x in args]


def with_derivatives_of(x: Array, value: Array) -> Array:
    """`value`, a constant that is as close to `x` as a solver's tolerance, with the derivatives of `x`."""
    return value + (x - stop_gradient(x))


def or_zeros(d: Array | None, like: Array | Type) -> Array:
    return zeros(like) if d is None else d
