"""Other libraries' functions, written in primitives so that they take traced values.

Importing a module here enters its overrides in `fad.core.overrides.OVERRIDES`. No lower layer imports one: `load`
does, once the user has imported the library, so fad never imports an optional library that is not in use.
"""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
import sys

from fad.process.locks import first_use

_SCIPY = "fft fftpack integrate interpolate linalg ndimage optimize signal sparse spatial special stats"

MODULES = {
    "numpy": "numpy",
    "numpy.polynomial": "numpy.polynomial",
    "builtins": "stdlib",
    "logging": "stdlib.logging",
    "statistics": "stdlib.statistics",
    **{name: name for name in ("bottleneck", "numba", "numexpr", "pandas")},
    "scipy": "scipy.borrowing",
    **{f"scipy.{name}": f"scipy.{name}" for name in _SCIPY.split()},
    "scipy.optimize.elementwise": "scipy.optimize.elementwise",
    "scipy.sparse.csgraph": "scipy.sparse.csgraph",
}
"""For a library's module, the module or package here that overrides its functions.

Every file of such a package is imported, unless it has a row of its own.
"""

_HAVE_PRIMITIVES = ("numpy", "scipy")  # a pickle may name theirs, so only they are ever imported unasked

_pending = dict(MODULES)
_loading = False


def _is_imported(library: str) -> bool:
    """False too while its import is under way, and its functions may not be defined yet."""
    return library in sys.modules and not getattr(getattr(sys.modules[library], "__spec__", None), "_initializing", 0)


def _import_all(name: str) -> None:
    package = importlib.import_module(f"{__name__}.{name}")
    for module in pkgutil.iter_modules(getattr(package, "__path__", ()), f"{name}."):
        if module.name not in MODULES.values():
            _import_all(module.name)


def load(everything: bool = False) -> None:
    """Import the overrides of each library that is in use; with `everything`, of each that is installed."""
    global _loading
    if not everything and sys.modules.keys().isdisjoint(_pending):
        return
    with first_use:
        if _loading:  # a module that is being imported has looked up an override
            return
        _loading = True
        try:
            importlib.import_module("fad.transforms")
            for library in list(_pending) if everything else ():
                if library.startswith(_HAVE_PRIMITIVES) and importlib.util.find_spec(library.partition(".")[0]):
                    importlib.import_module(library)
            while ready := list(filter(_is_imported, _pending)):  # one library's overrides may import another library
                for library in ready:
                    _import_all(_pending[library])
                    del _pending[library]
        finally:
            _loading = False
