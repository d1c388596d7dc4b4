"""What the special functions share: SciPy's bare ufuncs, and ways to refuse what has no derivative here."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

from fad.array.operands import unsupported
from fad.core.arrays import Array
from fad.core.primitive import Rule


def _bare(function: Any) -> Any:
    return function.__wrapped__ if isinstance(getattr(function, "__wrapped__", None), np.ufunc) else function


sc = SimpleNamespace(**{name: _bare(getattr(special, name)) for name in special.__all__})
"""`scipy.special` without the wrappers of SCIPY_ARRAY_API, so that its ufuncs dispatch on tracers."""


def no_derivative(what: str) -> Rule:
    """A partial derivative rule that raises an error if it is needed."""

    def partial() -> Array:
        raise unsupported(f"the derivative of {what}", "Keep it constant, or supply one with fad.custom_jvp")

    return partial


def real_only(x: Array, what: str) -> Array:
    """Return `x`, or refuse to differentiate `what` if `x` is complex."""
    return no_derivative(f"{what} at a complex argument")() if x.dtype.kind == "c" else x
