"""The implicit Runge-Kutta method Radau IIA, of order 5, for stiff equations.

The stages `z`, a row for each, solve `A⁻¹ z = h f(y + z)`. A simplified Newton iteration finds them, with one Jacobian
`J` for all three. In the eigenvectors of `A⁻¹` its matrix falls apart into `μ - h J` for a real and a complex `μ`. The
adjoint of a step is the same iteration, transposed, so neither needs a second derivative of `f`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Program, Type, type_of
from fad.primitives.elementwise import as_dtype
from fad.primitives.rules import zeros
from fad.solvers.implicit import Jacobian
from fad.solvers.recording import NUMBER
from fad.solvers.shifted_systems import ShiftedSystems, as_pairs, from_pairs, in_real_pairs, shifted_systems
from fad.solvers.solving import at, largest, program_of, pulled_back
from fad.solvers.stepping import Field, Scheme, Stepper, Trial
from fad.transforms.batching.vmap import vmap
from fad.transforms.control.cond import cond
from fad.transforms.control.rules import vmap_program
from fad.transforms.control.while_loop import plain_while

_NODES = np.array([0.4 - 0.06**0.5, 0.4 + 0.06**0.5, 1])
_POWERS = _NODES[:, None] ** np.arange(1, 4)
_TO_COEFFICIENTS = np.linalg.inv(_POWERS)  # from the stages to the cubic through them and through 0
_SLOPES = _POWERS / _NODES[:, None] * np.arange(1, 4) @ _TO_COEFFICIENTS  # A⁻¹: from the stages to that cubic's slopes


def _real_eigenvectors() -> tuple[float, complex, np.ndarray]:
    """The eigenvalues of `A⁻¹`, and a basis in which it scales one coordinate and turns the other two."""
    values, vectors = np.linalg.eig(_SLOPES)
    _, real, upper = np.argsort(values.imag)
    basis = np.stack([vectors[:, real].real, vectors[:, upper].real, -vectors[:, upper].imag], 1)
    return float(values[real].real), complex(values[upper]), basis


_REAL_SHIFT, _COMPLEX_SHIFT, _BASIS = _real_eigenvectors()
_TO_BASIS = np.linalg.inv(_BASIS)

_MOST_ITERATIONS, _MOST_IN_ADJOINT = 10, 30
_SLOW = 5  # iterations, after which a factorisation that was kept from an earlier step is renewed
_NEWTON_ERROR = 0.01  # as a fraction of the tolerance
_STUCK = 0.1  # the relative change of a residual, below which an iteration is getting nowhere


def _mixed(weights: Array, rows: Array) -> Array:
    """`weights @ rows`, written out so that it fuses with its neighbours."""
    weights = as_dtype(weights, np.finfo(rows.dtype).dtype)
    return weights[:, :1] * rows[0] + weights[:, 1:2] * rows[1] + weights[:, 2:] * rows[2]


def _at_stages(field: Program) -> Program:
    """The program of a field for three states and times."""
    *consts, state, time = field.input_types
    mapped, stacks = (*[False] * len(consts), True, True), [Type((3, *t.shape), t.dtype) for t in (state, time)]
    return program_of(lambda *args: vmap_program(field, 3, mapped, args, (True,)), [*consts, *stacks])


@dataclasses.dataclass
class _Collocation:
    """The `Scheme`. Its memory is the last step's stages and length; its cache, the matrices and their step length."""

    method: Radau
    field: Program
    consts: Sequence[Array]
    f: Field
    systems: ShiftedSystems
    saved_shapes = ((3,),)

    def memory(self, y: Array, t: Array) -> list[ArrayLike]:
        return [zeros(Type((3, *y.shape), y.dtype)), np.float64(0)]

    def empty_cache(self) -> Any:
        return (self.systems.empty(), np.float64(np.nan)) if self.systems.is_costly else None

    def _matrices(self, cache: Any, y: Array, t: Array, h: Array) -> tuple[Any, Array]:
        """The matrices for a step, and their step length. Costly ones are kept while that is about right."""

        def fresh() -> tuple[Any, Array]:
            return self.systems.prepared(self.consts, y, t, h), h

        return fresh() if cache is None else cond(np.abs(h - cache[1]) <= 0.15 * np.abs(h), lambda: cache, fresh)

    def _kept(self, matrices: Any, length: Array, is_quick: Array) -> Any:
        return (matrices, np.where(is_quick, length, np.nan)) if self.systems.is_costly else None

    def trial(self, y: Array, memory: Sequence[Array], cache: Any, t: Array, h: Array) -> Trial:
        (matrices, length), method, real = self._matrices(cache, y, t, h), self.method, np.finfo(y.dtype).dtype
        step, times = as_dtype(h, real), t + h * _NODES
        rounding = 10 * float(np.finfo(real).eps)
        # Below this multiple of the tolerance, a correction may be rounding error.
        noise = max(1e-3 * _NEWTON_ERROR, rounding / max(np.min(method.rtol), 1e-300))

        def residual_at(z: Array) -> Array:
            return step * vmap(self.f)(y + z, times) - _mixed(_SLOPES, z)

        def iteration(state: Any) -> Any:
            z, last, count, _, _, before = state
            change = _mixed(_BASIS, self.systems.solve(matrices, _mixed(_TO_BASIS, before), transposed=False))
            z = z + change
            size, residual = method.error_ratio(y, y + z[2], np.max(np.abs(change), 0)), residual_at(z)
            # What remains of a geometric series. The first correction of a tangent lags behind, so the second may grow.
            done = (size <= min(noise, 1)) | ((count > 0) & (size * size < _NEWTON_ERROR * (last - size)))
            # Where the equation has stopped being stiff, the corrections are tiny but leave the residual as it was.
            matters = (np.abs(residual) > method.tolerance(np.abs(y + z))) & (np.abs(change) > rounding * np.abs(y + z))
            done &= ~np.any(matters & (np.abs(residual - before) < _STUCK * np.abs(residual)))
            return z, size, count + 1, done, np.isfinite(size) & ((size < last) | (count < 2)), residual

        def goes_on(state: Any) -> Array:
            return ~state[3] & state[4] & (state[2] < _MOST_ITERATIONS)

        z = self._guess(memory[0], memory[1], h)
        start = z, np.float64(0), np.int64(0), np.False_, np.True_, residual_at(z)
        z, _, count, converged, *_ = plain_while(goes_on, iteration, start)
        # The cubic's slope at the start, less the true one, estimates the error. The solve damps its stiff components.
        defect = step * self.f(y, t) - _mixed(_TO_COEFFICIENTS[:1], z)
        error = self.systems.solve(matrices, defect, transposed=False)[0]
        ratio = np.where(converged, method.error_ratio(y, y + z[2], error) / method.leeway, np.inf)
        return Trial(y + z[2], ratio, [z, h], [z], self._kept(matrices, length, (count <= _SLOW) & (ratio <= 1)))

    def _guess(self, z: Array, last: Array, h: Array) -> Array:
        """The stages that the last step's cubic predicts, or 0 if that step was far shorter."""
        reach = 1 + np.where(np.abs(h) < 11 * np.abs(last), h / last, 0) * _NODES
        powers = np.stack([reach - 1, reach * reach - 1, reach * reach * reach - 1], 1)
        return _mixed(powers, _mixed(_TO_COEFFICIENTS, z))

    def pull(self, y: Array, saved: list[Array], cache: Any, t: Array, h: Array, g: Array, totals: Any) -> Any:
        """Solve `A⁻ᵀ u - h Jᵀ u = (0, 0, g)` for the cotangents `u` of the stage equations."""
        stages, times, real = y + saved[0], t + h * _NODES, np.finfo(y.dtype).dtype
        (matrices, length), step = self._matrices(cache, stages[1], times[1], h), as_dtype(h, real)
        slopes = _at_stages(self.field)
        args, source = [*self.consts, stages, times], np.array([[0], [0], [1]], real) * g
        eps, weights = float(np.finfo(real).eps), self.method.tolerance(np.abs(y))
        wanted = max(_NEWTON_ERROR * min(np.min(self.method.rtol), 1e-4), 10 * eps)

        def iteration(state: Any) -> Any:
            u, last, count, _ = state
            residual = source - _mixed(_SLOPES.T, u)
            residual += pulled_back(slopes, args, step * u, [None] * len(self.consts), to_next=True)[-1]
            change = _mixed(_TO_BASIS.T, self.systems.solve(matrices, _mixed(_BASIS.T, residual), transposed=True))
            u, tiny = u + change, np.finfo(real).tiny / eps
            sizes = [largest(w * change) / (largest(w * u) + largest(w * g) + tiny) for w in (1, weights)]
            size = as_dtype(np.maximum(*sizes), NUMBER.dtype)
            stalled = (size >= last / 1.1) & (size < max(wanted, eps) ** 0.5)  # by rounding error
            done = (size <= wanted) | ((count > 1) & ((size * size < wanted * (last - size)) | stalled))
            return u, size, count + 1, done | (~np.isfinite(size) & (count == 0))

        start = zeros(type_of(stages)), np.float64(0), np.int64(0), np.False_
        u, _, count, done = plain_while(lambda s: ~s[3] & (s[2] < _MOST_IN_ADJOINT), iteration, start)
        # One Jacobian may not serve all the stages, as across a kink. Unlike a cond, a loop is skipped under vmap too.
        u = plain_while(lambda s: ~s[1], lambda _: (self._exact(stages, times, step, source), np.True_), (u, done))[0]
        totals = pulled_back(slopes, args, step * u, totals, to_next=False)
        g = _mixed(_SLOPES.sum(1)[None], u)[0]
        return g, totals, self._kept(matrices, length, count <= 2 * _SLOW), done | np.all(np.isfinite(u))

    def _exact(self, stages: Array, times: Array, h: Array, source: Array) -> Array:
        """The cotangents of the stage equations, from a system with each stage's own Jacobian."""
        slopes, is_complex = _at_stages(in_real_pairs(self.field)), stages.dtype.kind == "c"
        if is_complex:
            stages, source = as_pairs(stages), as_pairs(np.conj(source))

        def equations(*args: Array) -> list[Array]:
            *consts, times, h, z = args
            return [(_mixed(_SLOPES, z.reshape(3, -1)) - h * at(slopes, *consts, z.reshape(3, -1), times)).ravel()]

        point = [*self.consts, times, h, stages.ravel()]
        u = Jacobian(program_of(equations, point)).inverse(point).transposed_times(source.ravel()).reshape(3, -1)
        return np.conj(from_pairs(u)) if is_complex else u


@dataclasses.dataclass(frozen=True)
class Radau(Stepper):
    """The method. `base` is the field without any tangents, whose Jacobian serves for them too."""

    base: Program | None = None

    error_order = 4
    remedy = "The solution may chatter across a jump of the function"

    @override
    def few_inputs(self, unknowns: int) -> int:
        return 2

    @property
    def leeway(self) -> float:
        """How far the estimate, which is of order 4, may exceed the tolerance, for an error of order 5 within it."""
        return max(0.5 * max(float(np.max(self.rtol)), 1e-14) ** -0.2, 1) if np.all(self.rtol) else 1

    @override
    def scheme(self, field: Program, consts: Sequence[Array], f: Field) -> Scheme:
        return _Collocation(self, field, consts, f, shifted_systems(self.base or field, _REAL_SHIFT, _COMPLEX_SHIFT))
