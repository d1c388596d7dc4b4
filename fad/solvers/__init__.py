"""Roots, fixed points and differential equations, with derivatives from the equations, not from the iterations."""

from fad.solvers.ode import odeint
from fad.solvers.roots import fixed_point, root

__all__ = ["fixed_point", "odeint", "root"]


def __dir__() -> list[str]:
    return __all__
