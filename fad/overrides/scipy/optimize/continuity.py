"""Refusing the derivative of a root at which the residual only jumps across 0, as a gradient does at a kink."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.errors import ConvergenceError, UnsupportedError
from fad.overrides.scipy.solver_calls import Host, on_host
from fad.primitives.checks import check
from fad.solvers.host import FLAG
from fad.solvers.implicit import Inverse, Root
from fad.solvers.solving import constants, largest


class ContinuousRoot(Root):
    """A root that SciPy has found, which has no derivative here if the residual jumps at it."""

    _error: type[Exception] = UnsupportedError
    _complaint = (
        "stopped where the function jumps across 0, so the implicit function theorem does not give the derivative. "
        "Smooth the jump, or solve for its place"
    )

    @override
    def _inverse(self, point: list[Array]) -> Inverse:
        inverse = super()._inverse(point)
        watch = Host(self._is_continuous, [FLAG], self.__name__)
        message = f"{self.__name__} {self._complaint}"
        matrix = np.zeros(0) if inverse.dense is None else inverse.dense[1]
        check(*watch.bind(*constants([matrix, *point])), error=self._error, message=message)
        return inverse

    @np.errstate(all="ignore")
    def _is_continuous(self, matrix: np.ndarray, *point: Any) -> list[bool]:
        f, x = on_host(self.residual, point[:-1]), point[-1]

        def inverse(b: np.ndarray) -> np.ndarray:
            return matrix @ b if matrix.ndim == 2 else self.jacobian.host.solver(point)(b, False)

        step = inverse(f(x))
        # Newton's step crosses a jump that is close by. One at `x` itself may be parallel to that step, or to an axis.
        directions = [np.cos(np.arange(len(x))), *([step / largest(step)] if len(x) > 1 and step.any() else [])]
        return [not any(_jumps(f, x, direction, inverse, np.abs(step).max()) for direction in directions)]


class SmoothMinimum(ContinuousRoot):
    """A root of the gradient of a cost."""

    _error = ConvergenceError
    _complaint = (
        "stopped on a kink, where the gradient jumps, so the implicit function theorem does not give the derivative. "
        "Smooth the kink, or write it as a bound"
    )


def _jumps(
    f: Callable[[Any], Any], x: np.ndarray, direction: np.ndarray, inverse: Callable[[Any], Any], step: float
) -> bool:
    """Extrapolate the residual from both sides of the root. A jump leaves the same gap from every distance."""

    def gap(distance: float) -> float:
        """In the units of `x`."""
        try:
            near, far = (f(x + d * direction) - f(x - d * direction) for d in (distance, 2 * distance))
        except Exception:  # the root is at the edge of the function's domain
            return 0.0
        return float(np.abs(inverse(2 * near - far)).max())

    floor = 1e-11 * largest(x) + np.finfo(float).tiny
    nearest = max(2 * step, floor)
    if not (first := gap(nearest)) > max(step / 2, floor):
        return False
    # Rounding makes a staircase, whose gap varies over distances of a few of its steps.
    nearest = max(nearest, min(4 * first, 1e-4 * (1 + largest(x))))
    return all(abs(gap(nearest * 1.13**k) - first) < first / 4 for k in range(10))
