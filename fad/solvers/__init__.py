"""Roots, fixed points and differential equations, differentiated by their equations and not through their iterations.

SciPy's solvers get the same derivatives, from twins that are entered once the user has imported their subpackage.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys

from fad.core.twins import LOADERS
from fad.solvers.ode import odeint
from fad.solvers.roots import fixed_point, root

__all__ = ["fixed_point", "odeint", "root"]

_pending = {
    "scipy_roots": "scipy.optimize",
    "scipy_minima": "scipy.optimize",
    "scipy_integrate": "scipy.integrate",
    "scipy_quad": "scipy.integrate",
}


def _load_twins(everything: bool) -> None:
    for module, library in tuple(_pending.items()):
        if library in sys.modules or (everything and importlib.util.find_spec("scipy")):
            importlib.import_module(f"{__name__}.{module}")
            _pending.pop(module, None)


LOADERS.append(_load_twins)
