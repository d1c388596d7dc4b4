"""Reverse mode through SciPy's ODE solvers, at a cost that does not depend on the number of inputs.

SciPy's solvers keep no record from which their steps could be transposed, and solving the adjoint equation with them
would mean a restart at every output time. So one of fad's own methods, compiled, solves the equation again and goes
back through its steps. If it fails, or strays from SciPy's solution, SciPy solves for each sensitivity after all.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.backends import compile_program, usable_backend
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import ArgumentError, UnsupportedError, warn
from fad.core.ir import Program, Type, type_of
from fad.core.primitive import Flags
from fad.overrides.scipy.solver_calls import COUNT
from fad.solvers.checkpointing import Adjoint
from fad.solvers.discontinuities import needs_watching, watchful_tolerance
from fad.solvers.dormand_prince import DormandPrince
from fad.solvers.fingerprints import fingerprint, with_coefficients_as_inputs
from fad.solvers.host import Host, untraced
from fad.solvers.ode_sensitivity import Flow
from fad.solvers.radau import Radau
from fad.solvers.solving import program_of
from fad.solvers.stepping import Stepper
from fad.transforms.masks import select

_LOOSEST = 1e-5  # the relative tolerance. Compiled steps are cheap, so a looser one would save little
SMALL = 32  # unknowns, up to which an implicit step costs little more than an explicit one


class Settings(NamedTuple):
    rtol: Any
    atol: Any
    max_step: float
    stiff: bool | None
    """`None` if the solver switches by itself."""
    jacobians: int
    """The position, among the solver's statistics, of the count of its Jacobians."""


@dataclasses.dataclass(frozen=True)
class _Job:
    """An adjoint to compile. Jobs with the same `key` are equal."""

    key: Hashable
    method: Stepper = dataclasses.field(compare=False)
    field: Program = dataclasses.field(compare=False)
    needs_grad: Flags = dataclasses.field(compare=False)
    watch: bool = dataclasses.field(compare=False)
    types: list[Type] = dataclasses.field(compare=False)

    def solve(self, count: Array, *operands: Array) -> list[Array]:
        adjoint = Adjoint(self.method, self.field, operands[:-1], self.needs_grad, self.watch)
        cotangents, converged, (arrived, *_), gap = adjoint.run(operands[-1], count)
        return [arrived & converged, gap, *cotangents]


@functools.lru_cache(maxsize=16)
def _compiled(job: _Job) -> Callable[..., list[Any]]:
    return compile_program(program_of(job.solve, [COUNT, *job.types]), usable_backend())


class Backward:
    """The host's side of the adjoint of `flow`. The operands are `(*consts, y0, times, solution, *statistics, g)`."""

    def __init__(self, flow: Flow, settings: Settings, needs_grad: Flags) -> None:
        self.flow, self.settings, self.needs_grad = flow, settings, needs_grad
        self.watch = needs_watching(flow.field, (*needs_grad[:-2], True, False))
        self.field, self.coefficients = with_coefficients_as_inputs(flow.field)
        self.key = fingerprint(self.field, tuple(settings), needs_grad, self.watch) or self

    def bind(self, *operands: Array) -> list[ArrayLike]:
        results = [type_of(x) for x in select(self.needs_grad, operands[: len(self.needs_grad)])]
        return Host(functools.partial(untraced, self._run), results, self.flow.__name__).bind(*operands)

    def _run(self, *operands: Any) -> list[Any]:
        args, (solution, *statistics, g) = operands[: len(self.needs_grad)], operands[len(self.needs_grad) :]
        (rtol, atol, max_step, stiff, jacobians), count = self.settings, len(g)
        if stiff is None:
            stiff = solution.shape[1] <= SMALL or bool(np.any(statistics[jacobians]))
        factor = min(_LOOSEST / max(np.max(rtol), _LOOSEST), 1)
        tolerances = np.maximum(np.multiply(rtol, factor), 100 * np.finfo(float).eps), np.multiply(atol, factor)
        method = (Radau if stiff else DormandPrince)(*tolerances, self.flow.__name__, max_step)
        if self.watch:
            method = method.tightened(watchful_tolerance(solution.dtype))
        # The number of times may change from call to call, so it is rounded up.
        spare = max(64, 4 ** -(-count.bit_length() // 2)) - count
        padded = [np.concatenate([x, np.zeros((spare, *x.shape[1:]), x.dtype)]) for x in (solution, g)]
        given = [*self.coefficients, *args[:-1], np.pad(args[-1], (0, spare), "edge"), *padded]
        needs_grad = (*[False] * len(self.coefficients), *self.needs_grad)
        job = _Job(
            (self.key, stiff, count + spare), method, self.field, needs_grad, self.watch, list(map(type_of, given))
        )
        try:
            run = _compiled(job)
        except (UnsupportedError, ArgumentError):  # a custom rule may have a forward mode only
            return self._by_columns(args, g, "cannot be applied to this function")
        worked, gap, *cotangents = run(np.int64(count), *given)
        if not worked:
            return self._by_columns(args, g, "did not converge")
        # Errors add up over many steps, so only a gross difference shows that one of the solves missed something.
        allowed = np.maximum(100 * np.asarray(rtol), 1e-3) * np.abs(solution).max(0) + 100 * np.asarray(atol)
        if not np.all(gap <= allowed):
            return self._by_columns(args, g, "strayed from SciPy's solution")
        return cotangents

    def _by_columns(self, args: Sequence[Any], g: np.ndarray, reason: str) -> list[Any]:
        cotangents = self.flow.by_columns(args, self.needs_grad[:-1], g)
        name = self.flow.__name__.partition(",")[0]
        warn(
            f"the adjoint of {name} {reason}, so the gradient took a solve for each input. If the equation is chaotic "
            "or has a narrow pulse, tighten the tolerances or limit the step size"
        )
        return select(self.needs_grad[:-1], cotangents)
