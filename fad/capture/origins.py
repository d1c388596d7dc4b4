"""Where a function, class or module comes from. That decides whether it is hooked, and how far `jit` inspects it."""

from __future__ import annotations

import enum
import functools
import os
import sys
import sysconfig
from typing import Any

import numpy as np


class Origin(enum.Enum):
    USER = "the user's own files, notebooks and prompts"
    INSTALLED = "any other package in site-packages"
    NUMERIC = "NumPy, SciPy and pandas"
    PYTHON = "the standard library"
    FAD = "fad"


USER, INSTALLED, NUMERIC, PYTHON, FAD = Origin

_BY_PACKAGE = {"fad": FAD, "numpy": NUMERIC, "scipy": NUMERIC, "pandas": NUMERIC}
_MODULE = vars(type)["__module__"].__get__
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(os.__file__) + os.sep)


@functools.lru_cache(maxsize=4096)
def _origin(module: Any) -> Origin:
    package = str(module).partition(".")[0]
    if f"{module}.".startswith(("numpy.polynomial.", "numpy.ma.", "numpy.matrixlib.")):  # pure Python on top of NumPy
        return INSTALLED
    if package in _BY_PACKAGE:
        return _BY_PACKAGE[package]
    if package == "__main__":
        return USER
    file = str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "")
    if not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep)):
        return INSTALLED
    # Check the path as well as the name: a user's script may well be called signal.py.
    standard = package in sys.stdlib_module_names and (not file or file.startswith(_STANDARD_LIBRARY))
    return PYTHON if standard else USER


def origin_of_namespace(namespace: dict[str, Any]) -> Origin:
    """The origin of a module, or of a function with these globals. `functools.wraps` makes `__module__` unreliable."""
    return _origin(namespace.get("__name__"))


def _module_of(cls: type) -> Any:
    try:
        return _MODULE(cls)  # not getattr, which a metaclass may override
    except AttributeError:
        return None


def is_hookable(cls: type) -> bool:
    """Whether hooked code runs the properties and descriptors of this class with hooks."""
    origin = origin_of_class(cls)
    if origin is NUMERIC:
        return _module_of(cls).startswith("scipy") and not _module_of(cls).startswith("scipy.sparse")
    return origin is USER or origin is INSTALLED


def origin_of_class(cls: type) -> Origin:
    module = "numpy.matrixlib" if cls is np.matrix else _module_of(cls)
    if module == "builtins" and vars(cls).get("__module__") == module:  # made by `exec` in a nameless namespace
        return USER
    return _origin(module) if isinstance(module, str) else PYTHON
