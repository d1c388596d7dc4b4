"""Questions that hooked code asks about a value. A tracer answers as the array or scalar that it stands for would.

One class serves for both, and has attributes of its own, so its true answers would send the code down another branch.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from fad.capture.libraries import STAND_INS
from fad.core.tracing import WEAK, Tracer
from fad.numpy.operands import unsupported


@functools.cache
def _attributes(kind: type) -> frozenset[str]:
    return frozenset(dir(kind))


def lacks(x: Any, name: str) -> bool:
    return type(x) is Tracer and name not in _attributes(x.__class__)


def _hasattr(x: Any, name: str, /) -> bool:
    return not lacks(x, name) if type(x) is Tracer else hasattr(x, name)


def _isinstance(x: Any, classes: Any, /) -> bool:
    if type(x) is not Tracer or classes is Tracer:
        return isinstance(x, classes)
    try:
        return issubclass(x.__class__, classes)
    except TypeError:  # a protocol with data members can be asked only about instances
        return isinstance(x, classes)


def _type(*args: Any, **options: Any) -> type:
    if len(args) == 3:  # a new class takes its module from the frame that calls `type`
        args = (args[0], args[1], {"__module__": sys._getframe(1).f_globals.get("__name__"), **args[2]})
    return args[0].__class__ if len(args) == 1 and type(args[0]) is Tracer else type(*args, **options)


STAND_INS.update({type: _type, hasattr: _hasattr, isinstance: _isinstance})


def unboxing(x: Any) -> Any:
    """What `.value` is read from. Code that unboxes a quantity must not get a tracer's own, which has no derivative."""
    if type(x) is Tracer:
        raise AttributeError(f"{x.__class__.__name__!r} object has no attribute 'value'")
    return x


def retyping(x: Any) -> Any:
    """What `.dtype` or `.strides` is set on."""
    if type(x) is Tracer:
        raise unsupported("setting .dtype or .strides", "Use .astype, .reshape or sliding_window_view")
    return x


def singleton(x: Any) -> Any:
    """What is compared with `True` or `False` by identity."""
    return bool(x) if type(x) is Tracer and x.kind is WEAK and x.dtype.kind == "b" else x
