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

from fad.capture.callees import BORROWING, installed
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
    "spatial": "distance.jensenshannon distance_matrix minkowski_distance procrustes",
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


def _borrow(family: str, name: str) -> None:
    original = operator.attrgetter(name)(sys.modules[family])
    original = getattr(original, "__func__", original)
    hooked = functools.partial(_lsim, installed(original)) if name == "lsim" else installed(original)
    twin(original, aliases=True)(functools.partial(_call, f"{family}.{name}", hooked))
    TAKE_FUNCTIONS.add(original)  # an argument may be an object, such as a linear system, that holds tracers


def _load(everything: bool) -> None:
    for family in tuple(_pending):
        library = sys.modules.get(f"scipy.{family}")
        if library is not None and not getattr(library.__spec__, "_initializing", False):
            for name in BORROWED[family].split():
                _borrow(library.__name__, name)
            _pending.discard(family)


LOADERS.append(_load)
