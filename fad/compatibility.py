"""Keeps pickles from earlier releases opening. A pickle names each class and function by its module, and some moved.

When you move or rename something that a `Program`, a transformed function or an optimiser can hold, add it here.
"""

from __future__ import annotations

import functools
import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED_MODULES = {
    "fad.numpy.namespace": "fad.overrides.numpy.namespace",
    "fad.scipy.sparse.systems": "fad.overrides.scipy.sparse.systems",
    "fad.scipy.special.incomplete": "fad.overrides.scipy.special.incomplete",
    "fad.scipy.stats.methods": "fad.overrides.scipy.stats.methods",
    "fad.solvers.flow": "fad.solvers.ode_sensitivity",
    "fad.solvers.scipy_calls": "fad.overrides.scipy.solver_calls",
    "fad.solvers.scipy_events": "fad.overrides.scipy.integrate.events",
    "fad.solvers.scipy_integrate": "fad.overrides.scipy.integrate.ode",
    "fad.solvers.scipy_minima": "fad.overrides.scipy.optimize.minima",
    "fad.solvers.scipy_quad": "fad.overrides.scipy.integrate.quad",
    "fad.solvers.scipy_roots": "fad.overrides.scipy.optimize.roots",
    "fad.transforms.control.custom": "fad.transforms.custom.functions",
    "fad.transforms.control.custom_rules": "fad.transforms.custom.rules",
    "fad.transforms.control.loops": "fad.transforms.control.while_loop",
    "fad.transforms.forward": "fad.transforms.autodiff.forward",
    "fad.transforms.jacobians": "fad.transforms.autodiff.jacobians",
    "fad.transforms.reverse": "fad.transforms.autodiff.reverse",
    "fad.transforms.vmap": "fad.transforms.batching.vmap",
}
_MOVED_NAMES = {
    "fad.numpy.namespace._stand_in": "fad.overrides.numpy.namespace.drop_in",
}


def _find(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, name = _MOVED_NAMES.get(f"{module}.{name}", f"{_MOVED_MODULES[module]}.{name}").rpartition(".")
    return getattr(importlib.import_module(home), name)


class MovedModuleFinder:
    """An import hook for modules that no longer exist. Python asks it only after its own search has failed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_find, module.__name__)
