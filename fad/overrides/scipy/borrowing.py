"""SciPy's Python functions that have no override: their own source runs hooked, down to calls that have one."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fad.array.operands import holds_tracer, operand
from fad.capture.runtime.callees import installed, resolve
from fad.capture.runtime.libraries import by_override_or_refuse, directly, library_call, public_name
from fad.core.errors import EscapeError, UnsupportedError
from fad.core.overrides import (
    FALLBACKS,
    OVERRIDES,
    has_override,
    implements,
)
from fad.primitives.elementwise import stop_gradient

_EXCEPTIONS = ("scipy.integrate", "scipy.optimize", "scipy.sparse")
"""Where only the functions that `borrow` names run from their source.

Solvers stop when their value has converged, which their derivative may not have. Sparse matrices are compiled inside.
"""

_inside = ContextVar("inside_scipy", default=False)
"""Whether the source of one of SciPy's functions is running hooked, and so that of its helpers should be too."""


def _call(name: str, hooked: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_outermost, token = not _inside.get(), _inside.set(True)
    try:
        return hooked(*args, **kwargs)
    except (EscapeError, UnsupportedError) as error:
        if is_outermost:
            error.add_note(f"This happened inside {name}. Try its default options, or give it a fad.custom_jvp.")
        raise
    finally:
        _inside.reset(token)


def _lsim(hooked: Any, /, system: Any, U: Any, T: Any, *args: Any, **kwargs: Any) -> Any:
    """Add a last step with an input of 1. SciPy would skip an input that is all 0, and its derivative with it."""
    if not holds_tracer(U) or np.ndim(T) != 1 or len(T) < 2 or np.shape(U)[:1] != (len(T),):
        return hooked(system, U, T, *args, **kwargs)
    u, t = operand(U), operand(T)
    longer = np.concatenate([u, np.ones((1, *u.shape[1:]))]), np.concatenate([t, t[-1:] + (t[1] - t[0])])
    return tuple(x[:-1] for x in hooked(system, *longer, *args, **kwargs))


def _freqresp(hooked: Any, /, system: Any, w: Any = None, n: int = 10_000) -> Any:
    """Evaluate `num / den` or `C (iw - A)⁻¹ B + D`. SciPy would go through the zeros, whose number can jump."""
    if w is not None and type(system) in (tuple, list) and len(system) == 2 and holds_tracer(system):
        system = resolve(sys.modules["scipy.signal"].TransferFunction)(*system)
    is_continuous = getattr(system, "dt", 0) is None and hasattr(system, "A")
    parts = (system.A, system.B, system.C, system.D) if is_continuous else system
    if w is None or type(parts) not in (tuple, list) or len(parts) != 4 or not holds_tracer(parts):
        return hooked(system, w, n)
    (a, b, c, d), w = [np.atleast_2d(operand(part)) for part in parts], np.atleast_1d(operand(w))
    if b.shape[1] != 1 or c.shape[0] != 1:
        raise ValueError("freqresp() requires a SISO (single input, single output) system.")
    return w, (c @ np.linalg.solve(1j * w[..., None, None] * np.eye(len(a)) - a, b) + d)[..., 0, 0]


def _multinomial_pmf(hooked: Any, /, self: Any, x: Any, n: Any, p: Any) -> Any:
    """SciPy's `exp(logpmf)` has no derivative where a probability is 0, so there the powers are multiplied."""
    mass = hooked(self, x, n, p)
    if not holds_tracer(p):
        return mass
    x, p, gammaln = operand(x), operand(p), sys.modules["scipy.special"].gammaln
    zero = stop_gradient(p) == 0
    possible = (
        np.all((x >= 0) & (x % 1 == 0), -1) & (np.sum(x, -1) == n) & (np.abs(np.sum(stop_gradient(p), -1) - 1) < 1e-6)
    )
    with np.errstate(all="ignore"):
        others = np.exp(gammaln(operand(n) + 1) + np.sum(x * np.log(np.where(zero, 1, p)) - gammaln(x + 1), -1))
        product = others * np.prod(np.where(zero, p, 1) ** x, -1)
    return np.where(possible & np.any(zero, -1) & ~np.isnan(mass), product, mass)[()]


def _hmean(hooked: Any, /, a: Any, *args: Any, **kwargs: Any) -> Any:
    """SciPy's `1 / mean(1 / a)` has no derivative where an element is 0, so there both parts are multiplied by it."""
    result = hooked(a, *args, **kwargs)
    if not holds_tracer(a) or not np.any(zero := stop_gradient(a := operand(a)) == 0):
        return result

    def mean_of_reciprocals(at_zero: Any, elsewhere: Any) -> Any:
        return 1 / hooked(np.where(zero, at_zero, elsewhere), *args, **kwargs)

    with np.errstate(all="ignore"):
        nothing = np.abs(stop_gradient(a)) + np.inf  # keeps each NaN, for `nan_policy`
        share, rest = mean_of_reciprocals(1, nothing), mean_of_reciprocals(np.inf, a)
        element = mean_of_reciprocals(1 / (1 + a), nothing) / share - 1  # the mean of the zeros, with its derivative
        return np.where((stop_gradient(share) > 0) & ~np.isnan(result), element / (share + element * rest), result)[()]


def apply_where(
    condition: Any,
    args: Any,
    f: Any,
    otherwise: Any = None,
    /,
    *,
    fill_value: Any = None,
    kwargs: Any = None,
    xp: Any = None,
) -> Any:
    """SciPy's helper of this name writes into an array that it has no reason to make traced."""
    args, kwargs = args if type(args) is tuple else (args,), kwargs or {}
    with np.errstate(all="ignore"):
        other = fill_value if otherwise is None else resolve(otherwise)(*args, **kwargs)
        return np.where(condition, resolve(f)(*args, **kwargs), other)


_MENDED: dict[str, Any] = {"hmean": _hmean, "lsim": _lsim, "freqresp": _freqresp, "multinomial.pmf": _multinomial_pmf}


def borrow(library: ModuleType, names: str) -> None:
    """Trace these functions of one of SciPy's modules from their own source, if they are exceptions or need mending."""
    for name in names.split():
        original = operator.attrgetter(name)(library)
        original = getattr(original, "__func__", original)
        hooked = installed(original, trusted=True)
        hooked = functools.partial(_MENDED[name], hooked) if name in _MENDED else hooked
        # An argument may be an object, such as a linear system, that holds tracers.
        implements(original, aliases=True, always=True)(functools.partial(_call, f"{library.__name__}.{name}", hooked))


def _callee(f: Any) -> Callable[..., Any]:
    """What hooked code calls for a function of SciPy's that has no override."""
    module, name = str(getattr(f, "__globals__", {}).get("__name__", f.__module__)), getattr(f, "__name__", "")
    if name == "issparse":
        return library_call(f, directly)
    public = getattr(sys.modules.get(".".join(module.split(".")[:2])), "__dict__", {}).get(name)
    if getattr(public, "__wrapped__", None) is f and has_override(public) and not OVERRIDES[public].at_call_site:
        return resolve(public)  # with SCIPY_ARRAY_API set, the override is of a wrapper, which SciPy itself bypasses
    compiled = library_call(f, by_override_or_refuse)
    if type(f) is not FunctionType and not (isinstance(f, type) and _has_python_constructor(f)):
        return compiled
    hooked = installed(f, trusted=True)
    if module.startswith(_EXCEPTIONS):
        is_helper = module.startswith(("scipy.integrate._quadrature", "scipy.sparse.csgraph", "scipy.sparse._sputils"))
        return lambda *args, **kwargs: (hooked if is_helper and _inside.get() else compiled)(*args, **kwargs)
    return functools.partial(_call, public_name(f), hooked)


def _has_python_constructor(cls: type) -> bool:
    return FunctionType in (type(cls.__new__), type(cls.__init__))  # type: ignore[misc]


FALLBACKS["scipy"] = _callee
