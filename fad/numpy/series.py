"""The steps at which `np.polynomial` drops coefficients that are 0. A traced one has a derivative, so here it stays.

The rest of that package is plain Python over NumPy's core, and is traced as it stands.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core.tracing import Array
from fad.core.twins import LOADERS, twin
from fad.numpy.operands import inexact


def _times_x(original: Callable[..., Any], c: Any) -> Array:
    """The product is linear in the coefficients, and NumPy's own function gives its matrix."""
    c = np.atleast_1d(inexact(c))
    if c.ndim != 1 or not c.size:
        raise ValueError("Coefficient array is empty or not 1-d")
    rows = [np.pad(original(unit), (0, len(c) - 1 - i)) for i, unit in enumerate(np.eye(len(c)))]
    return c @ np.array(rows, c.dtype)


@functools.cache
def _enter_twins() -> None:
    p = np.polynomial
    twin(p.polyutils.trimseq, aliases=True)(lambda seq: seq)
    for original in (
        *(p.polynomial.polymulx, p.chebyshev.chebmulx, p.legendre.legmulx),
        *(p.laguerre.lagmulx, p.hermite.hermmulx, p.hermite_e.hermemulx),
    ):
        twin(original)(functools.partial(_times_x, original))


def _load_twins(everything: bool) -> None:
    """NumPy imports the package only on first use, and fad must not hasten that."""
    if hasattr(sys.modules.get("numpy.polynomial"), "set_default_printstyle"):  # defined once its modules are in
        _enter_twins()


LOADERS.append(_load_twins)
