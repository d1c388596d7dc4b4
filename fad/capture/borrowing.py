"""The functions of SciPy that need no twin of ours: their own Python source runs hooked, down to calls that have one.

Only those listed do. Another might take a short cut at a special value, as `stats.yeojohnson` does where its parameter
is 0, and so lose a derivative in silence.
"""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

import numpy as np

from fad.capture.callees import BORROWING, installed, resolve
from fad.core.errors import EscapeError, UnsupportedError
from fad.core.twins import LOADERS, TAKE_FUNCTIONS, twin
from fad.numpy.operands import holds_tracer, operand

BORROWED = {
    "constants": "convert_temperature lambda2nu nu2lambda",
    "integrate": "cumulative_simpson romb",
    "interpolate": "pchip_interpolate",
    "linalg": """companion convolution_matrix coshm cosm diagsvd khatri_rao leslie matmul_toeplitz null_space orth
        orthogonal_procrustes polar sinhm sinm solve_circulant subspace_angles""",
    "ndimage": "center_of_mass gaussian_gradient_magnitude",
    "optimize": "rosen_der",
    "signal": """StateSpace TransferFunction argrelextrema argrelmax argrelmin bode butter cheby1 coherence
        cont2discrete csd decimate detrend dlsim filtfilt firwin freqresp freqs freqz gausspulse hilbert impulse lsim
        lti periodogram resample savgol_filter sosfilt_zi sosfiltfilt step tf2ss welch windows.gaussian
        windows.kaiser""",
    "sparse.csgraph": "laplacian",
    "spatial": "distance.jensenshannon procrustes",
    "special": "ivp jvp kvp perm yvp",
    "stats": """boxcox circmean circstd circvar describe energy_distance gmean hmean iqr kurtosis linregress
        median_abs_deviation moment pearsonr rankdata sem skew trim_mean ttest_1samp ttest_ind ttest_rel variation
        wasserstein_distance multinomial.logpmf multinomial.pmf wishart.logpdf""",
}
_pending = set(BORROWED)


def _call(name: str, hooked: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = BORROWING.set(True)
    try:
        return hooked(*args, **kwargs)
    except (EscapeError, UnsupportedError) as error:
        error.add_note(f"This happened inside {name}. Try its default options, or give it a fad.custom_jvp.")
        raise
    finally:
        BORROWING.reset(token)


def _lsim(hooked: Any, /, system: Any, U: Any, *args: Any, **kwargs: Any) -> Any:
    """SciPy would skip an input that is all 0, and its derivative with it."""
    return hooked(system, operand(U) + np.float64(1e-300) if holds_tracer(U) else U, *args, **kwargs)


def _freqresp(hooked: Any, /, system: Any, w: Any = None, n: int = 10_000) -> Any:
    """`C (iw - A)⁻¹ B + D`. SciPy would go through the zeros of a state-space system, whose number can jump."""
    is_continuous = getattr(system, "dt", 0) is None and hasattr(system, "A")
    parts = (system.A, system.B, system.C, system.D) if is_continuous else system
    if w is None or type(parts) not in (tuple, list) or len(parts) != 4 or not holds_tracer(parts):
        return hooked(system, w, n)
    (a, b, c, d), w = [np.atleast_2d(operand(part)) for part in parts], np.atleast_1d(operand(w))
    if b.shape[1] != 1 or c.shape[0] != 1:
        raise ValueError("freqresp() requires a SISO (single input, single output) system.")
    return w, (c @ np.linalg.solve(1j * w[..., None, None] * np.eye(len(a)) - a, b) + d)[..., 0, 0]


def _apply_where(
    condition: Any, args: Any, f: Any, otherwise: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    """SciPy's helper of this name writes into an array that it has no reason to make traced."""
    args = args if type(args) is tuple else (args,)
    with np.errstate(all="ignore"):
        other = fill_value if otherwise is None else resolve(otherwise)(*args)
        return np.where(condition, resolve(f)(*args), other)


_MENDED: dict[str, Any] = {"lsim": _lsim, "freqresp": _freqresp}


def _borrow(family: str, name: str) -> None:
    original = operator.attrgetter(name)(sys.modules[family])
    original = getattr(original, "__func__", original)
    hooked = functools.partial(_MENDED[name], installed(original)) if name in _MENDED else installed(original)
    twin(original, aliases=True)(functools.partial(_call, f"{family}.{name}", hooked))
    TAKE_FUNCTIONS.add(original)  # an argument may be an object, such as a linear system, that holds tracers


def _load(everything: bool) -> None:
    for family in tuple(_pending):
        library = sys.modules.get(f"scipy.{family}")
        if library is not None and not getattr(library.__spec__, "_initializing", False):
            for name in BORROWED[family].split():
                _borrow(library.__name__, name)
            if family == "stats":
                helpers = getattr(sys.modules.get("scipy.stats._stats_py"), "xpx", None)
                twin(getattr(helpers, "apply_where", None))(_apply_where)
            _pending.discard(family)


LOADERS.append(_load)
