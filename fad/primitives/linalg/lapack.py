"""The addresses of LAPACK's routines, for those that NumPy does not wrap and for compiled code.

NumPy's own LAPACK comes first. SciPy's wheels bring a second OpenBLAS, whose threads would spin beside NumPy's, and
importing `scipy.linalg` takes longer than compiling most programs.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fad.process.locks import first_use

# How the builds of LAPACK that NumPy links to name a routine, by whether their integers have 64 bits.
_SYMBOLS = {True: ("scipy_{}_64_", "{}_64_", "{}$NEWLAPACK$ILP64"), False: ("scipy_{}_", "{}$NEWLAPACK", "{}_")}


class Routine(NamedTuple):
    """A Fortran routine. It takes every argument by reference, and then the length of each string by value."""

    name: str
    address: int
    integer: np.dtype[Any]
    reentrant: bool  # whether several threads are known to be able to call it at once


def _from_numpy(name: str) -> Routine | None:
    """A look-up in an extension module also searches the libraries that it links to, except on Windows."""
    with contextlib.suppress(ImportError, AttributeError, OSError):
        module = importlib.import_module("numpy.linalg._umath_linalg")
        library, is_wide = ctypes.CDLL(module.__file__), bool(module._ilp64)
        for symbol in _SYMBOLS[is_wide]:
            if hasattr(library, symbol.format(name)):
                address = ctypes.cast(library[symbol.format(name)], ctypes.c_void_p).value or 0
                return Routine(name, address, np.dtype(np.int64 if is_wide else np.int32), symbol.startswith("scipy_"))
    return None


def _from_scipy(name: str) -> Routine | None:
    """A capsule's name is the function's C signature, which shows whether its integers are plain ints."""
    try:
        with first_use:
            capsule = importlib.import_module("scipy.linalg.cython_lapack").__pyx_capi__[name]
    except (ImportError, AttributeError, KeyError):
        return None
    signature, address = unwrap_capsule(capsule)
    return Routine(name, address, np.dtype(np.intc), False) if signature.endswith(", int *)") else None


def unwrap_capsule(capsule: object) -> tuple[str, int]:
    """The signature and the address of a function that a Cython module exports."""
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return name.decode(), pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


@cache
def routine(name: str) -> Routine | None:
    """The routine with this name, such as "dgetrf", if it can be found."""
    return _from_numpy(name) or _from_scipy(name)


@cache
def _callable(address: int, pointers: int, strings: int) -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * pointers, *[ctypes.c_size_t] * strings)(address)


def call(found: Routine, *args: bytes | int | np.ndarray) -> int:
    """Call a routine with all its arguments but the last, `info`, which is returned."""
    values = [np.array([x], found.integer) if isinstance(x, int) else x for x in (*args, 0)]
    lengths = [len(x) for x in values if isinstance(x, bytes)]
    pointers = [x if isinstance(x, bytes) else x.ctypes.data for x in values]
    _callable(found.address, len(pointers), len(lengths))(*pointers, *lengths)
    return int(values[-1][0])
