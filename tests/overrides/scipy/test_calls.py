"""One call each of the functions traced from SciPy's source or built on other overrides, against SciPy's values."""

import itertools

import numpy as np
import pytest
import scipy
from scipy import (
    constants,
    fftpack,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    spatial,
    special,
    stats,
)
from scipy.spatial.transform import Rotation

import fad

rng = np.random.default_rng(7)
X, Y, T = rng.uniform(0.3, 1.5, 16), rng.normal(size=16), np.arange(16.0)
ROTATION, TREE = Rotation.from_rotvec([0.3, -2.0, 1.0]), spatial.KDTree(Y.reshape(8, 2))
SURFACE = interpolate.RectBivariateSpline(T[:4], T[:4], Y.reshape(4, 4), kx=2)


def square(x):
    return x.reshape(4, 4)


def positive(x):
    return square(x) @ square(x).T + np.eye(4)


def flat(result):
    if isinstance(result, tuple | list):
        return np.concatenate([flat(part) for part in result])
    return np.ravel(result.real + 0.7 * result.imag)


def check(f, x=X):
    """The value, the first derivative in both modes, the second, and the first again under `jit`."""
    want, v, h = flat(f(x)), np.cos(np.arange(x.size)), 1e-6
    weights = np.sin(1 + np.arange(want.size))
    value, tangent = fad.jvp(lambda x: flat(f(x)), (x,), (v,))
    np.testing.assert_allclose(value, want, rtol=1e-8, atol=1e-11)
    np.testing.assert_allclose(tangent, (flat(f(x + h * v)) - flat(f(x - h * v))) / (2 * h), rtol=1e-5, atol=1e-6)
    g = fad.grad(lambda x: flat(f(x)) @ weights)
    slope, bend = fad.jvp(g, (x,), (v,))
    np.testing.assert_allclose(slope @ v, tangent @ weights, rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(bend, (g(x + h * v) - g(x - h * v)) / (2 * h), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(fad.jit(g, backend="numpy")(x), slope, rtol=1e-7, atol=1e-10)


CALLS = {
    "constants": lambda x: (constants.convert_temperature(x, "C", "F"), constants.lambda2nu(1e8 * x)),
    "sampled integrals": lambda x: (integrate.romb(x[:9]), integrate.cumulative_simpson(x, dx=0.1)),
    "others in Python": lambda x: (special.diric(x, 5), stats.invwishart.logpdf(x[0], 3, x[1]), stats.mode(x)[0]),
    "dblquad": lambda x: integrate.dblquad(lambda t, s: np.exp(x[0] * s * t), 0, x[1], 0, lambda s: x[2] * s)[0],
    "pchip_interpolate": lambda x: interpolate.pchip_interpolate(T, x, Y**2),
    "splrep": lambda x: [interpolate.splev(Y, interpolate.splrep(T + x / 9, x, k=k)) for k in (1, 2, 3, 4)],
    "univariate splines": lambda x: (
        interpolate.InterpolatedUnivariateSpline(T, x)(Y, 1),
        interpolate.UnivariateSpline(T, x, k=2, s=0).derivative()(Y),
    ),
    "surface": lambda x: (SURFACE.ev(3 * x - 1, Y), SURFACE(np.sort(x[:2]), T[:3], dx=1)),
    "trigonometric matrices": lambda x: [f(square(x)) for f in (linalg.cosm, linalg.sinm, linalg.coshm, linalg.sinhm)],
    "matrix powers": lambda x: [linalg.fractional_matrix_power(positive(x), t) for t in (-0.5, -1, x[0])],
    "built matrices": lambda x: (
        linalg.companion(x[:4]),
        linalg.convolution_matrix(x[:3], 4),
        linalg.diagsvd(x[:3], 4, 3),
        linalg.khatri_rao(square(x), square(Y)),
        linalg.leslie(x[:4], x[4:7]),
    ),
    "circulants": lambda x: (linalg.solve_circulant(x, Y), linalg.matmul_toeplitz(x, Y)),
    "subspaces": lambda x: (
        linalg.polar(square(x)),
        linalg.orth(square(x)),
        linalg.null_space(square(x)[:3]),
        linalg.orthogonal_procrustes(square(x), square(Y)),
        linalg.subspace_angles(square(x)[:, :2], square(Y)[:, :1]),
    ),
    "riccati": lambda x: [
        solve(square(x), square(x)[:, :2] ** 2, positive(x), positive(x)[:2, :2])
        for solve in (linalg.solve_continuous_are, linalg.solve_discrete_are)
    ],
    "generalised eig": lambda x: (linalg.eig(positive(x * Y), positive(x)), linalg.eigvals(square(x), square(Y))),
    "tridiagonal": lambda x: (
        linalg.eigvalsh_tridiagonal(x, x[1:], "i", (1, 3)),
        linalg.eigh_tridiagonal(x * Y, Y[1:]),
        linalg.eigh_tridiagonal(x, Y[1:], select="i", select_range=(0, 1)),
    ),
    "fftpack": lambda x: (
        fftpack.ifft(x, 9),
        fftpack.fft2(square(x), (3, 5)),
        fftpack.idct(x),
        fftpack.idstn(x, 3, norm="ortho"),
    ),
    "images": lambda x: (ndimage.center_of_mass(square(x)), ndimage.gaussian_gradient_magnitude(square(x), 1)),
    "warps": lambda x: (
        ndimage.shift(square(x), x[:2]),
        ndimage.affine_transform(square(Y), square(x)[:2, :3], output_shape=(3, 2), order=1),
    ),
    "rosen": lambda x: optimize.rosen_der(x),
    "assignment": lambda x: [square(x)[optimize.linear_sum_assignment(square(x)[1:], most)] for most in (False, True)],
    "filter design": lambda x: (
        signal.butter(2, x[0] / 3),
        signal.butter(1, x[0] / 3, "high"),
        signal.cheby1(3, x[1], 0.3),
        signal.firwin(7, x[0] / 3),
    ),
    "zero phase": lambda x: (
        signal.filtfilt(x[:2], [1 + x[3] - X[3], -x[2] / 3], x),
        signal.sosfiltfilt(signal.butter(3, 0.2, output="sos"), x),
        signal.decimate(np.tile(x, 2), 2),
    ),
    "responses": lambda x: (
        signal.freqz(x[:5], worN=8),
        signal.freqz(x[:2], [2, x[2]], T / 9),
        signal.freqs(x[:2], x[2:5], T),
    ),
    "spectra": lambda x: (signal.welch(x, nperseg=8), signal.periodogram(x), signal.coherence(x, Y, nperseg=8)),
    "smoothing": lambda x: (
        signal.hilbert(x),
        signal.detrend(x),
        signal.savgol_filter(x, 5, 2),
        signal.resample(x, 10),
    ),
    "waveforms": lambda x: (
        signal.gausspulse(T / 9, x[0]),
        signal.windows.gaussian(7, x[0]),
        signal.windows.kaiser(7, x[0]),
    ),
    "linear systems": lambda x: (
        signal.step(signal.lti(x[:1], x[1:4]), T=T[:3]),
        signal.impulse((x[:1], x[1:4]), T=T[:3]),
        signal.lsim(signal.StateSpace(-square(x), np.eye(4, 1), np.eye(1, 4), 0), (x - X)[:3], T[:3]),
        signal.bode(signal.TransferFunction(x[:1], x[1:4]), T + 1),
        signal.dlsim(signal.cont2discrete((-square(x), np.eye(4, 1), np.eye(1, 4), np.eye(1)), 0.1), Y[:3]),
    ),
    "peaks": lambda x: (x[signal.argrelmax(x)], signal.find_peaks(x, 0.9, distance=3)[1]["peak_heights"]),
    "laplacian": lambda x: sparse.csgraph.laplacian(positive(x), normed=True),
    "kron": lambda x: (
        (sparse.kron(sparse.diags(x[:3], 1), square(Y)[:2]) * square(x)[0, 0]).toarray(),
        sparse.csr_array(square(x)[1:]).sum(axis=0),
    ),
    "blocks": lambda x: (
        sparse.bmat([[sparse.diags(x[:2]) + sparse.eye(2), None], [square(x)[:1, :2], sparse.eye(1, 2)]]) @ Y[:4],
        sparse.vstack([sparse.diags_array(x[:2]), sparse.eye_array(2)], format="csr").todense(),
        sparse.block_diag([square(x), sparse.eye(1)]).toarray(),
    ),
    "distances": lambda x: (
        spatial.distance.jensenshannon(x, Y**2),
        spatial.distance_matrix(square(x), square(Y)),
        spatial.procrustes(square(x)[:, :2], square(Y)[:, :2]),
    ),
    "neighbours": lambda x: (TREE.query(x.reshape(8, 2)), TREE.query(x[:2], k=2, p=1)),
    "rotations": lambda x: (
        (Rotation.from_euler("zyx", x[:3]) * ROTATION).as_matrix(),
        (Rotation.from_quat(x[:4]) * Rotation.from_euler("ZX", x[:6].reshape(3, 2), degrees=True)).as_rotvec(),
        Rotation.from_quat(square(x - 1), scalar_first=True).inv().as_rotvec(degrees=True),
        Rotation.from_rotvec(4 * x[:3]).as_quat(),
        Rotation.from_euler("y", x[0]).apply(Y[:3]),
        ROTATION.apply(x[:6].reshape(2, 3), inverse=True),
    ),
    "rotation by nothing": lambda x: (r := Rotation.from_rotvec((x - X)[:3]), r.as_matrix(), r.as_rotvec())[1:],
    "special": lambda x: (special.jvp(1, x), special.kvp(1, x), special.perm(x + 3, 2)),
    "huber": lambda x: (special.huber(x, x * Y), special.pseudo_huber(x, x * Y)),
    "summaries": lambda x: [
        f(x) for f in (stats.skew, stats.kurtosis, stats.gmean, stats.hmean, stats.sem, stats.variation, stats.iqr)
    ],
    "robust summaries": lambda x: (stats.trim_mean(x, 0.1), stats.median_abs_deviation(x), stats.rankdata(x) * x),
    "circular": lambda x: (stats.circmean(x), stats.circvar(x), stats.circstd(x), stats.moment(x, 3)),
    "two samples": lambda x: (
        tuple(stats.pearsonr(x, Y)),
        tuple(stats.linregress(T, x)),
        tuple(stats.ttest_ind(x, Y)),
        stats.wasserstein_distance(x, Y),
        stats.energy_distance(x, Y),
    ),
    "tests": lambda x: (tuple(stats.ttest_1samp(x, 1)), tuple(stats.ttest_rel(x, Y)), stats.describe(x).variance),
    "sections": lambda x: signal.sosfilt(sos := signal.butter(3, x[0] / 3, output="sos"), x, zi=signal.sosfilt_zi(sos)),
    "boxcox at 0": lambda x: stats.boxcox(x, x[0] - X[0]),
    "multivariate": lambda x: (
        stats.multinomial.logpmf([1, 2, 3], 6, x[:3] / x[:3].sum()),
        stats.multivariate_t.logpdf(square(Y), x[:4], positive(x), df=x[0] + 3),
        stats.multivariate_t(shape=[[1, x[0] - X[0]], [x[0] - X[0], 1]], df=3).pdf(Y[:2]),
        stats.wishart.logpdf(positive(x), 6, np.eye(4)),
    ),
    "truncnorm": lambda x: [
        stats.truncnorm.logpdf(9 + x, a, b, x[0] / 9) for a, b in ((x[1], np.inf), (8 + x[2] / 9, 11))
    ],
    "counts": lambda x: (stats.betabinom.pmf(T, 9, x[0], x[1]), stats.geom.pmf(T, x / 2), stats.geom.sf(T, x / 2)),
}


@pytest.mark.parametrize("name", CALLS)
def test_call(name):
    check(CALLS[name])


@pytest.mark.parametrize("name", ["skewnorm", "gennorm", "exponnorm", "invgauss", "vonmises"])
def test_density(name):
    check(lambda x: getattr(stats, name).pdf(3 * Y, x, x[0], x[1]))


@pytest.mark.parametrize("name", ["pareto", "fisk", "gompertz"])
def test_density_and_tail(name):
    dist = getattr(stats, name)
    check(lambda x: (dist.pdf(3 * Y, x, -x[0], x[1]), dist.cdf(3 * Y, x, -x[0], x[1])))


@pytest.mark.parametrize("dist", [stats.genextreme, stats.genpareto])
def test_extremes_on_both_sides_of_a_shape_of_zero(dist):
    shapes = np.repeat([-0.3, 0.0, 0.0, 0.3], 4) - X
    check(lambda x: [f(z, x + shapes, scale=x[0]) for f, z in ((dist.pdf, 3 * Y), (dist.sf, 3 * Y), (dist.ppf, X / 2))])


MODES = ["constant", "nearest", "mirror", "reflect", "grid-wrap", "grid-constant"]


@pytest.mark.parametrize(("order", "mode"), list(itertools.product(range(6), MODES)))
def test_map_coordinates(order, mode):
    f = lambda x: ndimage.map_coordinates(square(x)[1:], [3 * x * Y, 4 * x - 2], order=order, mode=mode, cval=0.5)
    if order == 3:
        check(f)
    np.testing.assert_allclose(fad.jvp(f, (X,), (Y,))[0], f(X), atol=1e-9)


@pytest.mark.skipif(scipy.__version__ < "1.17", reason="the compiled class takes no other on its right")
def test_a_plain_rotation_times_a_traced_one():
    check(lambda x: (ROTATION * Rotation.from_rotvec(x[:3])).as_quat())


def test_a_leading_coefficient_of_zero_keeps_its_derivative():
    gain = lambda d: signal.freqresp(signal.TransferFunction([d, 1.0], [1.0, 1.0]), [2.0])[1][0].real
    assert fad.grad(gain)(0.0) == pytest.approx(4 / 5)


def test_a_short_cut_in_scipys_source_is_reported():
    with pytest.warns(fad.errors.SpecialPointWarning):
        fad.grad(lambda power: stats.yeojohnson(Y, power).sum())(0.0)
    check(lambda x: stats.yeojohnson(Y, x[0]))


def test_a_denominator_that_starts_with_zero_is_refused(run):
    gain = lambda d: signal.freqresp(signal.TransferFunction([1.0], [d, 1.0, 1.0]), [2.0])[1][0].real
    with pytest.raises(ValueError, match="starts with 0"):
        run(fad.grad(gain))(0.0)


def test_a_distance_keeps_its_derivative_in_p_at_one():
    slope = fad.grad(lambda p: spatial.distance_matrix([[0.0, 0.0]], [[1.0, 1.0]], p)[0, 0])  # 2 ** (1 / p)
    assert slope(1.0) == pytest.approx(-2 * np.log(2))


@pytest.mark.filterwarnings("ignore:Badly conditioned filter")
def test_the_frequency_response_of_a_state_space_system():
    def bode(x):
        system = signal.StateSpace([[0, 1], [-x[0], -x[1]]], [[0], [1.0]], [[1.0, x[2]]], [[0.0]])
        return signal.bode(system, [0.5, 2.0])[1:]

    check(bode)
