"""The Karush-Kuhn-Tucker conditions of a minimum, as equations whose root can be differentiated.

The unknowns `z` are `x` and then a multiplier for each constraint. Each has a *value* that must stay within limits (an
element of `x`, or a constraint's function) and a *force* that pushes that value upwards (minus the gradient of the
Lagrangian, or the multiplier). Its `side` is -1 or 1 if the lower or the upper limit is active, and then its equation
is `value = limit`. With a side of 0, it is `force = 0`. The equations take `(*consts, side, low, high, z)`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize
from scipy import sparse
from scipy.sparse.linalg import lsmr, splu
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.errors import ConvergenceError, Location, warn_special_point
from fad.core.ir import Program, Type
from fad.overrides.scipy.optimize.continuity import SmoothMinimum
from fad.overrides.scipy.solver_calls import COUNT
from fad.primitives.checks import check
from fad.solvers.host import FLAG, Host, on_host
from fad.solvers.host_jacobian import HostJacobian
from fad.solvers.implicit import Inverse, Jacobian
from fad.solvers.solving import at, constants, largest, or_zeros, program_of, pulled_back

NEAR = 0.05
"""How far a minimiser may stop from the true minimum, as a fraction of `1 + |x|`."""

_REACHES = (1e-12, 1e-9, 1e-6, 1e-4, 1e-3, 1e-2, NEAR)  # the distances within which limits are guessed to be active
_REVISIONS, _NEWTON_STEPS = 50, 30
_LANCZOS_STEPS = 40  # in the search for negative curvature, if the Hessian is large
_MOST_PRUNED = 2000  # unknowns, up to which redundant limits are sorted out, which takes a dense matrix


class Conditions:
    """The conditions for `cost(*consts, x)` with its `gradient`, and for the vector of any `constraints`."""

    def __init__(self, cost: Program, gradient: Program, constraints: Program | None) -> None:
        *consts, vector = gradient.input_types
        self.cost, self.gradient, self.constraints, self.n = cost, gradient, constraints, vector.size
        self.normals = None if constraints is None else HostJacobian(constraints)
        z = Type((self.n + (constraints.output_types[0].size if constraints else 0),), vector.dtype)
        self.balance = program_of(lambda *args: [np.stack(self._balance(*args))], [*consts, z])
        self.jacobian = Jacobian(program_of(self._residual, [*consts, Type(z.shape, COUNT.dtype), z, z, z]))

    def _balance(self, *args: Array) -> tuple[Array, Array]:
        """The values and the forces."""
        *consts, z = args
        if self.constraints is None:
            return z, -at(self.gradient, *args)
        point, multipliers = [*consts, z[: self.n]], z[self.n :]
        (push,) = pulled_back(self.constraints, point, multipliers, [None] * len(consts), to_next=True)[-1:]
        slope = at(self.gradient, *point) + or_zeros(push, point[-1])
        return np.concatenate([point[-1], at(self.constraints, *point)]), np.concatenate([-slope, multipliers])

    def _residual(self, *args: Array) -> list[Array]:
        *consts, side, low, high, z = args
        values, forces = self._balance(*consts, z)
        return [np.where(side == 0, -forces, values - np.where(side < 0, low, np.where(side > 0, high, 0)))]


class ActiveSet:
    """The search, on the host, for the limits that are active at a minimum and for the exact point."""

    def __init__(self, conditions: Conditions, consts: Sequence[Any], low: np.ndarray, high: np.ndarray) -> None:
        self.conditions, self.consts, self.low, self.high, self.n = conditions, consts, low, high, conditions.n
        self.balance = on_host(conditions.balance, consts)

    @np.errstate(all="ignore")
    def refined(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, float] | None:
        """The nearest `z` to `x` that meets the conditions, its sides, and its distance."""
        best = None
        for reach, z, side in self._guesses(x):
            if (found := self._settled(z, side)) is not None:
                distance = np.max(np.abs(found[0][: self.n] - x) / (1 + np.abs(x)), initial=0)
                best = best if best is not None and best[2] <= distance else (*found, distance)
            if best is not None and best[2] <= reach:  # any later guess moves to a limit that is further than that
                break
        return best

    def _guesses(self, x: np.ndarray) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
        """Ever larger sets of active limits, each with its reach and a `z`. Minimisers may stop short of a limit."""
        low, high, n = self.low, self.high, self.n
        normals = sparse.csr_array((0, n))
        if self.conditions.normals is not None:
            normals = self.conditions.normals.explicit([*self.consts, x])
        values, forces = self.balance(np.pad(x, (0, len(low) - n)))
        slack = np.minimum(values - low, high - values) / np.append(1 + np.abs(x), abs(normals) @ (1 + np.abs(x)))
        nearer, count = np.where(values - low <= high - values, -1, 1), -1
        for reach in _REACHES:
            side = np.where((slack <= reach) | (low == high), nearer, 0)
            if count < (count := int(np.count_nonzero(side))):
                side, multipliers = self._held(normals, forces[:n], side)
                yield reach, np.append(x, multipliers), side

    def _held(self, normals: sparse.csr_array, force: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sides without any redundant limits, and the multipliers that best balance the cost's `force`."""
        n, multipliers = self.n, np.zeros(normals.shape[0])
        if not side[n:].any() or not (np.isfinite(force).all() and np.isfinite(normals.data).all()):
            return side, multipliers
        lengths = np.sqrt((normals * normals).sum(1)) + np.finfo(float).tiny
        units = sparse.csr_array(sparse.diags_array(1 / lengths) @ normals)
        if n <= _MOST_PRUNED:
            block = units[side[n:] != 0][:, side[:n] == 0].toarray()
            if not block.size or np.linalg.matrix_rank(block, 1e-10) < len(block):
                side = self._independent(units, force, side)
        active, free = side[n:] != 0, side[:n] == 0
        if active.any() and free.any():
            multipliers[active] = lsmr(units[active][:, free].T, force[free], 0, 1e-10, 1e-10, 0, 1000)[0]
        return side, multipliers / lengths

    def _independent(self, units: sparse.csr_array, force: np.ndarray, side: np.ndarray) -> np.ndarray:
        """Keep the equalities first, and then limits that hold the force back with multipliers of the right sign."""
        active = np.flatnonzero(side)
        outward = sparse.vstack([sparse.eye_array(self.n), units], "csr")[active].toarray().T * side[active]
        is_equality = (self.low == self.high)[active]
        weights = scipy.optimize.nnls(np.hstack([outward, -outward[:, is_equality]]), force)[0][: len(active)]
        priority = np.where(is_equality, 1, np.where(weights > 0, 1e-2, 1e-4))
        triangle, order = scipy.linalg.qr(outward * priority, mode="r", pivoting=True)
        kept = active[order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-10)]]
        return np.where(np.isin(np.arange(len(side)), kept), side, 0)

    def _settled(self, start: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Solve the equations; activate the limits that are broken, or else release those that pull; and repeat."""
        low, high, n = self.low, self.high, self.n
        for _ in range(_REVISIONS):
            z, converged = self._newton(start, side)
            if (z[:n] != self._clipped(z)[:n]).any() and np.isfinite(z).all():
                side = np.append(np.where(z[:n] < low[:n], -1, np.where(z[:n] > high[:n], 1, side[:n])), side[n:])
                continue
            if not converged:
                return None
            (values, forces), (margins, noise) = self.balance(z), self.margins(z, side)
            wrong = margins < -noise
            if not wrong.any():
                return z, np.where((low == high) & (side != 0), np.where(forces > 0, 1, -1), side)
            broken = wrong & (side == 0)
            side = np.where(broken, np.where(values < low, -1, 1), side) if broken.any() else np.where(wrong, 0, side)
            start = np.append(start[:n], z[n:])
        return None

    def _clipped(self, z: np.ndarray) -> np.ndarray:
        return np.append(np.clip(z[: self.n], self.low[: self.n], self.high[: self.n]), z[self.n :])

    def _equations(self, z: np.ndarray, side: np.ndarray) -> tuple[Any, Any]:
        """The residual as a function, and the solver for its Jacobian at `z`."""
        jacobian, given = self.conditions.jacobian, [*self.consts, side, self.low, self.high]
        return on_host(jacobian.residual, given), jacobian.host.solver([*given, z])

    def _newton(self, start: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, bool]:
        """The last point of Newton's method, which stops if it leaves the bounds; and whether it converged."""
        n, z = self.n, self._clipped(start)
        z[:n] = np.where(side < 0, self.low, np.where(side > 0, self.high, z))[:n]
        z[n:] *= side[n:] != 0
        (equations, solve), moves = self._equations(z, side), np.append(side[:n] == 0, side[n:] != 0)
        previous: Any = np.inf
        for count in range(_NEWTON_STEPS):
            step = np.where(moves, solve(residual := equations(z), False), 0)
            if not (size := largest(step[:n])) < previous / 2 or not np.isfinite(step).all():
                break
            # The first step may mostly correct the multipliers.
            z, previous = z - step, size if count or len(z) == n else np.inf
            # A bound that is crossed by rounding alone is not active.
            if largest(z - (inside := self._clipped(z))) > 1e-14 * largest(z[:n]):
                return z, False
            z = inside
            if largest((z - start)[:n] / (1 + np.abs(start[:n]))) > 10 * NEAR:
                return z, False
        # At a kink the steps oscillate. Rounding stalls them too, but then the predicted fall in cost is tiny.
        small = np.all(np.abs(step[:n]) <= 1e-6 * np.abs(z[:n]) + 1e-12 * (1 + largest(z[:n])))
        fall = abs(step[:n] @ residual[:n]) + abs(step[n:] @ residual[n:])
        return z, bool(small or fall <= 1e-9 * abs(on_host(self.conditions.cost, self.consts)(z[:n])))

    def margins(self, z: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each limit is from changing sides, as a slack or a force; and how much of that rounding could be."""
        if not (np.isfinite(self.low).any() or np.isfinite(self.high).any()):
            return np.ones(len(z)), np.zeros(len(z))

        def margins(z: np.ndarray) -> np.ndarray:
            values, forces = self.balance(z)
            held = np.where(self.low == self.high, np.inf, side * forces)
            return np.where(side == 0, np.minimum(values - self.low, self.high - values), held)

        (equations, solve), exact, noise = self._equations(z, side), margins(z), np.zeros(len(z))
        for before, after in np.random.default_rng(0).normal(size=(3, 2, len(z))):
            nudge = 1e-14 * (np.abs(z) + 0.1 * (np.arange(len(z)) < self.n)) * before
            moved = z + 10 * nudge + solve(after * equations(self._clipped(z + nudge)), False)
            for sign in (1, -1):  # one of which stays within a bound
                noise = np.fmax(noise, np.abs(margins(self._clipped(z + sign * (moved - z))) - exact))
        return exact, noise

    def is_saddle(self, z: np.ndarray, side: np.ndarray) -> bool:
        """Whether the Lagrangian curves downwards in a direction that keeps the active limits.

        A large Hessian is looked at in a Krylov space only, which can miss a slight curvature but never invents one.
        """
        n, (free,) = self.n, np.nonzero(side[: self.n] == 0)
        normals = sparse.csr_array((0, len(free)))
        if self.conditions.normals is not None:
            normals = self.conditions.normals.explicit([*self.consts, z[:n]])[side[n:] != 0][:, free]
        if (dimensions := len(free) - normals.shape[0]) <= 0:
            return False
        jacobian, point = self.conditions.jacobian.host, [*self.consts, side, self.low, self.high, z]
        if jacobian.is_small:
            hessian = jacobian.dense(point)[np.ix_(free, free)]
            units = np.where(hessian.diagonal() == 0, 1, np.abs(hessian.diagonal())) ** -0.5
            basis = np.diag(units)
            if normals.shape[0]:
                basis = basis @ np.linalg.qr((normals @ basis).T, "complete")[0][:, normals.shape[0] :]
            reduced = basis.T @ hessian @ basis
        else:
            product = jacobian.product(point)
            steps = min(dimensions, _LANCZOS_STEPS)
            reduced = _projected(lambda v: product(np.bincount(free, v, len(z)), False)[free], normals, steps)
        if not reduced.size or not np.isfinite(reduced).all():
            return False
        curvatures = np.linalg.eigvalsh(reduced)
        return bool(curvatures[0] < -1e-8 * largest(curvatures))


def _projected(product: Callable[[np.ndarray], np.ndarray], normals: sparse.csr_array, steps: int) -> np.ndarray:
    """A symmetric operator in an orthonormal basis of one of its Krylov spaces, within the null space of `normals`."""
    try:
        solve = splu(sparse.csc_array(normals @ normals.T)).solve if normals.shape[0] else np.asarray
    except RuntimeError:  # the normals are dependent, which the derivative itself reports
        return np.zeros((0, 0))
    basis, images = np.zeros((2, steps, normals.shape[1]))
    v = np.random.default_rng(0).normal(size=normals.shape[1])
    for k in range(steps):
        size = np.linalg.norm(v)
        for _ in range(2):  # the second pass removes what rounding left in the first
            v = v - normals.T @ solve(normals @ v) - basis[:k].T @ (basis[:k] @ v)
        if not np.linalg.norm(v) > 1e-8 * size:
            return basis[:k] @ images[:k].T
        basis[k] = v / np.linalg.norm(v)
        v = images[k] = product(basis[k])
    return basis @ images.T


class Minimum(SmoothMinimum):
    """The rule of a minimum that has been found. Its derivative warns of a degenerate active set and of a saddle."""

    _if_singular = "Remove any redundant constraints, and make sure that the minimum is isolated"

    def __init__(self, conditions: Conditions, name: str, location: Location) -> None:
        residual = conditions.jacobian.residual
        super().__init__(residual, program_of(lambda *a: [a[-1]], residual.input_types), name, conditions.jacobian)
        self.conditions, self.location = conditions, location

    @override
    def _inverse(self, point: list[Array]) -> Inverse:
        inverse = super()._inverse(point)
        # The check, which cannot fail, keeps the call in a compiled program.
        check(*Host(self._warn, [FLAG], self.__name__).bind(*constants(point)), error=ConvergenceError, message="")
        return inverse

    @np.errstate(all="ignore")
    def _warn(self, *point: Any) -> list[bool]:
        *consts, side, low, high, z = point
        active = ActiveSet(self.conditions, consts, low, high)
        margins, noise = active.margins(z, side)
        if np.any(margins <= noise):
            warn_special_point(
                f"the active set of {self.__name__} is degenerate: a bound or a constraint is met exactly, but is "
                "redundant or holds nothing back. The derivative may be right in some directions only. Remove that "
                "limit, or move away from this point",
                self.location,
            )
        elif active.is_saddle(z, side):
            warn_special_point(
                f"{self.__name__} stopped on a saddle or a maximum. The derivative is that of this stationary point, "
                "but after a small change the search may end at a minimum far away. Start from another point",
                self.location,
            )
        return [True]
