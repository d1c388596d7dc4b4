"""SciPy's functions for traced values, a subpackage to a family. Importing this module does not import SciPy.

A family enters its twins and primitives in the tables when it is imported, which `load_twins` does once the user has
imported SciPy's subpackage of the same name. A family is a module or a package, and ends with `drop_ins(__name__)`:
seen from outside, it then has each public name of SciPy's subpackage, working on traced and plain values alike with
no call-site hooks. Inside the family a name means what the file defines, so a twin may be named after its original.
`drop_ins(__name__, "distance")` also provides a subpackage's submodule that has no file of its own here.

>>> import fad
>>> from fad.scipy.special import expit
>>> float(fad.grad(expit)(0.0))
0.25
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from fad.core.twins import LOADERS, TAKE_FUNCTIONS, has_twin, twin
from fad.core.values import is_traced
from fad.numpy.dispatch import call_twin, call_untraced
from fad.numpy.operands import holds_tracer, operand

_FAMILIES = (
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
)
_pending = dict.fromkeys(f"scipy.{family}" for family in _FAMILIES)


def load_twins(everything: bool = False) -> None:
    """Import each family whose SciPy subpackage has been imported, or with `everything`, all of them."""
    for name in tuple(_pending):
        if name in sys.modules or (everything and importlib.util.find_spec("scipy")):
            importlib.import_module(f"fad.{name}")
            _pending.pop(name, None)


LOADERS.append(load_twins)


def untraced(original: Any, name: str, remedy: str) -> Callable[..., Any]:
    """`original`, for arguments with no derivative to lose. The error for others says what to use instead."""
    remedy = f"{remedy}, or give it a derivative with fad.custom_jvp"
    return lambda *args, **kwargs: call_untraced(original, args, kwargs, name, remedy)


def suggest(remedy: str, library: ModuleType, names: str) -> None:
    for name in names.split():
        original = operator.attrgetter(name)(library)
        twin(original)(untraced(original, f"{library.__name__}.{name}", remedy))


def drop_in(original: Any, name: str) -> Any:
    """`original` as a function that goes to its twin when an argument is traced. Classes and constants stay."""
    if isinstance(original, type) or not callable(original):
        return original
    takes_function = has_twin(original) and original in TAKE_FUNCTIONS

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not takes_function and not is_traced(args, kwargs):
            return original(*args, **kwargs)
        if isinstance(original, np.ufunc):
            return original(*[operand(x) if holds_tracer(x) else x for x in args], **kwargs)
        return call_twin(original, args, kwargs) if has_twin(original) else call_untraced(original, args, kwargs, name)

    call.__module__, call.__qualname__ = f"fad.{name}".rsplit(".", 1)  # where pickle finds it
    return call


def drop_ins(name: str, *submodules: str, wrap: Callable[[Any, str], Any] = drop_in) -> None:
    """Make the module `name` answer for the public names of SciPy's, each passed through `wrap`."""
    library = importlib.import_module(name.removeprefix("fad."))
    public = frozenset(library.__all__)

    @functools.cache
    def lookup(attribute: str) -> Any:
        if attribute in submodules:
            return sys.modules[f"{name}.{attribute}"]
        original = getattr(library, attribute)
        if isinstance(original, ModuleType):
            return sys.modules.get(f"{name}.{attribute}", original)
        return wrap(original, f"{library.__name__}.{attribute}")

    class Family(ModuleType):
        def __getattribute__(self, attribute: str) -> Any:
            is_theirs = attribute in public or attribute in submodules
            return lookup(attribute) if is_theirs else super().__getattribute__(attribute)

    module = sys.modules[name]
    module.__class__ = Family
    vars(module)["__all__"] = sorted(public)
    for submodule in submodules:
        sys.modules[f"{name}.{submodule}"] = ModuleType(f"{name}.{submodule}")
        drop_ins(f"{name}.{submodule}")


def __getattr__(name: str) -> ModuleType:
    if name not in _FAMILIES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
