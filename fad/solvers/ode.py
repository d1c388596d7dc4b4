"""`odeint`, by an explicit or an implicit method that is written in fad's own loops."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.operands import converted, operand
from fad.capture import hooked
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import ArgumentError
from fad.core.tracing import Tracer
from fad.primitives.checks import check_that
from fad.solvers.dormand_prince import DormandPrince
from fad.solvers.ode_sensitivity import Flow
from fad.solvers.radau import Radau
from fad.solvers.recording import NUMBER, record
from fad.solvers.states import State

_DormandPrince = DormandPrince  # the name in the pickles of earlier releases


def checked_times(t: ArrayLike, name: str) -> Array:
    """The times as a float64 vector, checked to be finite and monotonic."""
    times = operand(t)
    if times.ndim != 1 or not times.size or times.dtype.kind == "c":
        raise ArgumentError(f"the times of {name} must be a real vector that starts with the initial time")
    times = converted(times, NUMBER.dtype)
    gaps = np.diff(times)
    in_order = (np.all(gaps >= 0) | np.all(gaps <= 0)) & np.all(np.isfinite(times))
    check_that(in_order, f"the times of {name} must be finite, and must all increase or all decrease", ArgumentError)
    return times


def odeint(
    f: Callable[..., Any],
    y0: Any,
    t: ArrayLike,
    *params: Any,
    rtol: float = 1e-8,
    atol: float = 1e-8,
    method: str = "explicit",
) -> Any:
    """Solve `dy/dt = f(y, t, *params)` from `y0` at `t[0]`. Each leaf of the result has the times on its first axis.

    It has derivatives with respect to `y0`, `t`, `params` and whatever `f` closes over. Their error is controlled too.
    The `method` is `"explicit"`, that of Dormand and Prince, or `"stiff"`, the implicit method Radau IIA.

    >>> decay = lambda rate: fad.solvers.odeint(lambda y, t: -rate * y, 1.0, [0.0, 2.0])[-1]
    >>> print(round(decay(0.5), 6), round(fad.grad(decay)(0.5), 6))
    0.367879 -0.735759
    """
    plain = all(type(x) is not Tracer and isinstance(x, numbers.Real) and 0 <= x < math.inf for x in (rtol, atol))
    if not plain or not (rtol or atol):
        raise ArgumentError("rtol and atol must be plain numbers, neither negative nor both 0")
    if method not in ("explicit", "stiff"):
        raise ArgumentError(f'the method of odeint must be "explicit" or "stiff", not {method!r}')
    state, times = State(y0, "odeint"), checked_times(t, "odeint")
    field, consts = record(
        lambda y, t: state.packed(hooked(f)(state.unpacked(y), t, *params)), [state.type, NUMBER], "odeint", [f, params]
    )
    tolerances = float(rtol), float(atol)
    stepper = Radau(*tolerances, base=field) if method == "stiff" else DormandPrince(*tolerances)
    return state.unpacked(Flow(field, stepper)([*consts, state.initial, times])[0])
