"""SciPy's subpackages, with functions that take traced values even where no call-site hook reaches.

Importing this module does not import SciPy.

>>> from fad.scipy.special import expit
>>> float(fad.grad(expit)(0.0))
0.25
"""

import importlib as _importlib
import types as _types

__all__ = [
    "fft",
    "fftpack",
    "integrate",
    "interpolate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "spatial",
    "special",
    "stats",
]


def __getattr__(name: str) -> _types.ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
