"""Keywords and results that differ between SciPy's releases, against the installed SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft, interpolate, linalg, signal, sparse, spatial, special, stats
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

import fad
from fad.overrides.scipy.signatures import RELEASE
from fad.testing import check_grads

A, B = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 3, 3)) + np.diag([2.0, 4, 6])
T, EYE, TREE = np.arange(9.0), np.eye(3), spatial.KDTree(B)


def stack(a):
    return np.stack([a, 2 * a + EYE])


CALLS = {
    "cho_factor": lambda a: (linalg.cho_factor(a)[0], linalg.cho_factor(a, lower=True)[0]),
    "cho_factor in place": lambda a: linalg.cho_factor(a.copy(), overwrite_a=True)[0],
    "cho_factor of a stack": lambda a: linalg.cho_factor(stack(a), True, overwrite_a=True),
    "cho_solve of a stack": lambda a: linalg.cho_solve(linalg.cho_factor(stack(a), True), B),
    "lstsq": lambda a: [linalg.lstsq(m, b)[:2] for m in (a, a[:, :2], 1j * a[:, :2]) for b in (B, B[0])],
    "eig": lambda a: (linalg.eig(a), linalg.eig(stack(a), None, False, True), linalg.eig(a, right=False)),
    "eigvals by position": lambda a: linalg.eigvals(a, None, False, False),
    "generalised eigvals of stacks": lambda a: (linalg.eigvals(stack(a), EYE), linalg.eigvals(a, stack(EYE))),
    "tridiagonal stacks": lambda a: linalg.eigh_tridiagonal(a, a[:, :2], check_finite=False, lapack_driver="auto"),
    "riccati of stacks": lambda a: linalg.solve_continuous_are(a, stack(B), EYE, EYE, None, None, balanced=False),
    "toeplitz of matrices": lambda a: (linalg.toeplitz(a[:2]), linalg.toeplitz(a[:2], a[1:]), linalg.circulant(a[:2])),
    "hankel of matrices": lambda a: (linalg.hankel(a[:2]), linalg.hankel(a[:2], a[1:])),
    "splrep": lambda a: interpolate.splrep(T, a.ravel(), None, None, None, 2, per=False, quiet=True)[:2],
    "univariate spline": lambda a: interpolate.UnivariateSpline(T, a.ravel(), None, [None, None], 2, 0)(2.5),
    "find_peaks": lambda a: signal.find_peaks(a.ravel(), 1, None, 2)[1]["peak_heights"],
    "block_diag": lambda a: sparse.block_diag(mats=[sparse.csr_array(a, maxprint=9), B]).dot(other=T[:6]),
    "splu": lambda a: splu(sparse.csc_array(a), "NATURAL", 0.5).solve(B),
    "correlation": lambda a: spatial.distance.correlation(a[0], a[1], None, False),
    "query": lambda a: TREE.query(a, 2, 0, 1, workers=1),
    "from_euler": lambda a: Rotation.from_euler("x", a[0, :1]).as_quat(),
    "entropy": lambda a: stats.entropy(a * a, nan_policy="propagate", keepdims=True),
    "defaults": lambda a: (special.lambertw(a * a, 0, 1e-8), stats.zscore(a, 0, 0, "propagate")),
    "fftfreq": lambda a: fft.fftfreq(4, a[0, 0], xp=None),
}


@pytest.mark.filterwarnings("ignore:Beginning in SciPy:FutureWarning")
@pytest.mark.parametrize("name", CALLS)
def test_results_are_the_installed_scipys(name):
    f = CALLS[name]
    for got, want in zip(fad.tree.leaves(fad.vjp(f, A)[0]), fad.tree.leaves(f(A)), strict=True):
        assert_allclose(got, want, atol=1e-12, strict=True)
    check_grads(lambda a: [x for x in fad.tree.leaves(f(a)) if x.dtype.kind in "fc"], (A,), 1)


@pytest.mark.parametrize("b", [B, B[0]], ids=["matrix", "vector"])
def test_the_residuals_of_a_rank_deficient_fit(run, b):
    f = lambda a: linalg.lstsq(a[:, :2] * [1, 0], b)[1]
    assert_allclose(run(lambda a: fad.jvp(f, (a,), (B,))[0])(A), f(A), strict=True)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: linalg.eig(a, None, True), "left= of scipy.linalg.eig"),
        (lambda a: linalg.eigvals(a, homogeneous_eigvals=True), "homogeneous_eigvals="),
        (lambda a: linalg.solve_discrete_are(B, B, EYE, EYE, a), "argument e="),
        (lambda a: interpolate.splrep(T, T, a.ravel()), "argument w="),
        (lambda a: interpolate.UnivariateSpline(T, a.ravel(), s=None), "smoothing spline that needs inner knots"),
        (lambda a: interpolate.RegularGridInterpolator([T], T)(a[0], nu=[1]), "nu="),
        (lambda a: TREE.query(a, eps=0 * a[0, 0]), "eps= of scipy.spatial.KDTree.query"),
        (lambda a: Rotation.from_rotvec(a).as_quat(True), "canonical"),
        (lambda a: stats.zscore(a, nan_policy="omit"), "nan_policy="),
    ],
)
def test_a_keyword_that_is_not_honoured_is_refused_by_name(f, message):
    with pytest.raises(fad.errors.UnsupportedError, match=message):
        fad.vjp(f, A)


def test_a_filter_with_no_steady_state(run):
    with pytest.raises(ValueError, match="steady state"):
        run(fad.grad(lambda a: signal.lfilter_zi([1.0], a)[0]))(np.array([1.0, -1.0]))


def test_a_filter_whose_denominator_starts_with_zero():
    f = lambda b: signal.lfilter_zi(b, [0, 1.0, 2.0])
    if RELEASE < (1, 18):
        assert_allclose(fad.vjp(f, A[0])[0], f(A[0]))
    else:
        with pytest.raises(ValueError, match="must not be 0"):
            fad.vjp(f, A[0])


@pytest.mark.filterwarnings("ignore:Badly conditioned filter")
def test_bode_at_a_numerator_that_starts_with_zero(run):
    def f(b):
        _, gain, phase = signal.bode((b, [1.0, 2.0, 3.0]), w=np.array([0.5, 1.0]))
        return np.sum(gain + phase)

    b = np.array([0.0, 1.0])
    value, gradient = run(fad.value_and_grad(f))(b)
    assert value == pytest.approx(f(b))
    assert_allclose(gradient, [np.degrees(0.5 + 1.0), 2 * 20 / np.log(10)])  # the numerator is 1 + i w b[0]
