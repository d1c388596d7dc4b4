"""The packages that fad was developed against."""

import numpy as np

from benchmarks.packages.cases import RETURNS, T, X, Y, case

DESIGN = np.column_stack([np.ones(12), X])
LABELS = np.array([0, 1, 1, 0, 1, 0, 0, 1, 1, 1, 0, 1])
ZENITH = np.linspace(20.0, 70.0, 6)
AZIMUTH = np.linspace(110.0, 250.0, 6)


@case("pvlib", 30.0, 170.0, 0.25)
def pvlib_tilt(x):
    from pvlib import irradiance

    poa = irradiance.get_total_irradiance(
        x[0], x[1], ZENITH, AZIMUTH, dni=800.0, ghi=600.0, dhi=120.0, dni_extra=1367.0, albedo=x[2], model="haydavies"
    )
    return np.sum(poa["poa_global"])


@case("pvlib", 5.5, 2.0, 0.4, 300.0, 1.6)
def pvlib_diode_fit(x):
    from pvlib import pvsystem

    current = pvsystem.i_from_v(np.linspace(0, 30, 8), x[0], x[1] * 1e-9, x[2], x[3], x[4])
    return np.sum((current - 5.0) ** 2)


@case("pvlib", 800.0, 40.0)
def pvlib_max_power(x):
    from pvlib import pvsystem

    parameters = pvsystem.calcparams_desoto(x[0], x[1], 0.004, 1.6, 5.5, 2e-9, 300.0, 0.4)
    return pvsystem.singlediode(*parameters, method="newton")["p_mp"]


@case("pvlib", 25.0, 6.8, -0.004, 1.526)
def pvlib_yield(x):
    from pvlib import iam, inverter, pvsystem, temperature

    poa = 900.0 * iam.physical(ZENITH, n=x[3])
    cell = temperature.faiman(poa, 20.0, 2.0, u0=x[0], u1=x[1])
    return np.sum(inverter.pvwatts(pvsystem.pvwatts_dc(poa, cell, 250.0, x[2]), 300.0))


@case("tmm", 95.0, 60.0)
def tmm_coating(x):
    import tmm

    return sum(tmm.coh_tmm("s", [1, 1.38, 2.1, 1.52], [np.inf, x[0], x[1], np.inf], 0.0, w)["R"] for w in (450, 600))


@case("tmm", 1.46, 0.02, 100.0)
def tmm_ellipsometry(x):
    import tmm

    out = tmm.ellips([1, x[0] + 1j * x[1], 3.87 + 0.02j], [np.inf, x[2], np.inf], 1.2, 633.0)
    return (out["psi"] - 0.7) ** 2 + (out["Delta"] - 1.4) ** 2


@case("tmm", 0.5, 80.0)
def tmm_incoherent(x):
    import tmm

    return tmm.inc_tmm("p", [1, 1.9, 1.5, 1], [np.inf, x[1], 1e6, np.inf], ["i", "c", "i", "i"], x[0], 550.0)["T"]


@case("filterpy", 0.3, 0.2)
def filterpy_likelihood(x):
    from filterpy.common import Q_discrete_white_noise
    from filterpy.kalman import KalmanFilter

    kf = KalmanFilter(dim_x=2, dim_z=1)
    kf.F = np.array([[1.0, 0.25], [0.0, 1.0]])
    kf.H = np.array([[1.0, 0.0]])
    kf.Q = Q_discrete_white_noise(2, dt=0.25, var=x[0])
    kf.R = np.array([[x[1]]])
    total = 0.0
    for z in Y[:6]:
        kf.predict()
        kf.update(z)
        total += kf.log_likelihood
    return total


@case("filterpy", 0.3, 0.2)
def filterpy_unscented(x):
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    points = MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0)
    ukf = UnscentedKalmanFilter(
        2,
        1,
        0.25,
        hx=lambda s: s[:1],
        fx=lambda s, dt: np.array([s[0] + dt * s[1], s[1] - dt * np.sin(s[0])]),
        points=points,
    )
    ukf.Q = x[0] * np.eye(2)
    ukf.R = x[1] * np.eye(1)
    for z in Y[:4]:
        ukf.predict()
        ukf.update(np.array([z]))
    return np.sum(ukf.x**2)


@case("filterpy", 0.5, 0.1)
def filterpy_gh(x):
    from filterpy.gh import GHFilter

    states = GHFilter(x=0.0, dx=0.5, dt=0.25, g=x[0], h=x[1]).batch_filter(Y)
    return np.sum((states[1:, 0] - np.sin(T)) ** 2)


@case("pykalman", 0.9, 0.3, 0.2)
def pykalman_likelihood(x):
    from pykalman import KalmanFilter

    kf = KalmanFilter(transition_matrices=[[x[0]]], transition_covariance=[[x[1]]], observation_covariance=[[x[2]]])
    return kf.loglikelihood(Y[:6])


@case("pykalman", 0.3, 0.2)
def pykalman_smooth(x):
    from pykalman import KalmanFilter

    kf = KalmanFilter(
        transition_matrices=np.array([[1.0, 0.25], [0.0, 1.0]]),
        observation_matrices=np.array([[1.0, 0.0]]),
        transition_covariance=x[0] * np.eye(2),
        observation_covariance=x[1] * np.eye(1),
    )
    means, _ = kf.smooth(Y[:6])
    return np.sum((means[:, 0] - np.sin(T[:6])) ** 2)


@case("pykalman", 0.1, 0.4)
def pykalman_online(x):
    from pykalman import KalmanFilter

    kf = KalmanFilter(transition_matrices=np.array([[1.0, 0.25], [0.0, 1.0]]), observation_matrices=[[1.0, 0.0]])
    mean, covariance = kf.filter_update(x, np.eye(2), observation=np.array([0.7]))
    return mean @ covariance @ mean


@case("fluids", 0.1, 2.0)
def fluids_pipe(x):
    import fluids

    re = fluids.Reynolds(V=x[1], D=x[0], rho=1000.0, mu=1e-3)
    k = fluids.K_from_f(fluids.friction_factor(re, eD=1e-5 / x[0]), L=100.0, D=x[0]) + fluids.entrance_sharp()
    return fluids.dP_from_K(k, rho=1000.0, V=x[1])


@case("fluids", 0.7, 2.6)
def fluids_settling(x):
    import fluids

    return fluids.v_terminal(D=x[0] * 1e-3, rhop=x[1] * 1e3, rho=1000.0, mu=1e-3)


@case("fluids", 0.6, 0.1, 0.05)
def fluids_two_phase(x):
    import fluids

    return fluids.two_phase_dP(m=x[0], x=x[1], rhol=915.0, rhog=2.67, mul=180e-6, mug=14e-6, sigma=0.0487, D=x[2])


@case("fluids", 1.2, 4.0, 0.5)
def fluids_tank(x):
    import fluids

    return fluids.TANK(
        D=x[0], L=x[1], horizontal=True, sideA="ellipsoidal", sideB="conical", sideA_a=0.3, sideB_a=0.4
    ).V_from_h(x[2])


@case("astropy", 1.0, 1.5, 0.7)
def astropy_gaussian(x):
    from astropy.modeling import models

    return np.sum((models.Gaussian1D(x[0], x[1], x[2])(T) - Y) ** 2)


@case("astropy", 1.0, 1.5, 2.0)
def astropy_sersic_evaluate(x):
    from astropy.modeling import models

    return np.sum((models.Sersic1D.evaluate(T, x[0], x[1], x[2]) - Y) ** 2)


@case("astropy", 70.0, 0.3)
def astropy_distance(x):
    from astropy.cosmology import FlatLambdaCDM

    return np.sum(FlatLambdaCDM(H0=x[0], Om0=x[1]).distmod(T[:3]).value)


@case("astropy", 1.2, 1.5)
def astropy_orbit(x):
    from astropy import constants, units

    return np.sqrt(constants.G * x[0] * units.Msun / (x[1] * units.au)).to(units.km / units.s).value


@case("scikit-learn", 1.3, 0.8, 0.1)
def sklearn_kernel(x):
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    k = (ConstantKernel(x[0]) * RBF(x[1]) + WhiteKernel(x[2]))(X)
    return Y @ np.linalg.solve(k, Y) + np.linalg.slogdet(k)[1]


@case("scikit-learn", 0.2, -1.0)
def sklearn_marginal_likelihood(x):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import Matern, WhiteKernel

    gp = GaussianProcessRegressor(Matern(nu=2.5) + WhiteKernel(), optimizer=None).fit(X, Y)
    return gp.log_marginal_likelihood(x)


@case("scikit-learn", 0.1, 0.5, -0.3)
def sklearn_log_loss(x):
    from sklearn.metrics import log_loss

    return log_loss(LABELS, 1 / (1 + np.exp(-DESIGN @ x)))


@case("scikit-learn", 0.3, -0.2)
def sklearn_surrogate(x):
    from sklearn.kernel_ridge import KernelRidge

    return KernelRidge(kernel="rbf", gamma=0.5).fit(X, Y).predict(x.reshape(1, -1))[0]


@case("numpy-financial", 0.05, 200.0)
def npf_payment(x):
    import numpy_financial as npf

    return npf.pmt(x[0] / 12, 180, 1e3 * x[1]) + npf.fv(x[0] / 12, 120, -100, -x[1]) / 100


@case("numpy-financial", 0.08, 30.0, 50.0)
def npf_present_value(x):
    import numpy_financial as npf

    return npf.npv(x[0], [-100.0, x[1], x[2], 60.0])


@case("numpy-financial", -100.0, 39.0, 59.0, 55.0)
def npf_internal_rate(x):
    import numpy_financial as npf

    return npf.irr(x)


@case("empyrical-reloaded", 0.5, 0.3, 0.2)
def empyrical_sharpe(x):
    import empyrical

    return empyrical.sharpe_ratio(RETURNS @ x)


@case("empyrical-reloaded", 0.5, 0.3, 0.2)
def empyrical_drawdown(x):
    import empyrical

    return empyrical.max_drawdown(RETURNS @ x)


@case("empyrical-reloaded", 0.5, 0.3, 0.2)
def empyrical_sortino_pandas(x):
    import empyrical
    import pandas as pd

    returns = pd.DataFrame(RETURNS, index=pd.date_range("2020-01-01", periods=30)) @ x
    return empyrical.sortino_ratio(returns) + empyrical.annual_return(returns)


SCREWS = np.array([[0, 0, 1, 0, 0, 0], [0, 1, 0, -0.3, 0, 0], [0, 1, 0, -0.3, 0, 0.5]], dtype=float).T


HOME = np.array([[1, 0, 0, 0.9], [0, 1, 0, 0], [0, 0, 1, 0.3], [0, 0, 0, 1]], dtype=float)


@case("modern-robotics", 0.3, -0.4, 0.8)
def robotics_reach(x):
    import modern_robotics as mr

    return np.sum((mr.FKinSpace(HOME, SCREWS, x)[:3, 3] - [0.5, 0.2, 0.4]) ** 2)


@case("modern-robotics", 0.3, -0.4, 0.8)
def robotics_manipulability(x):
    import modern_robotics as mr

    jacobian = mr.JacobianSpace(SCREWS, x)
    return np.linalg.det(jacobian.T @ jacobian)


@case("modern-robotics", 0.3, -0.4, 0.8)
def robotics_torque(x):
    import modern_robotics as mr

    links = [mr.RpToTrans(np.eye(3), p) for p in ([0, 0, 0.15], [0.25, 0, 0.15], [0.45, 0, 0], [0.2, 0, 0])]
    inertias = [np.diag([0.1, 0.1, 0.1, m, m, m]) for m in (3.0, 2.0, 1.0)]
    torque = mr.InverseDynamics(x, [0.1, 0.2, 0.3], [1, 0.5, 0], [0, 0, -9.8], np.zeros(6), links, inertias, SCREWS)
    return np.sum(torque**2)


@case("pint", 1.5, 0.2)
def pint_pendulum(x):
    import pint

    units = pint.get_application_registry()
    length = x[0] * units.meter + x[1] * units.foot
    return (2 * np.pi * np.sqrt(length / (9.81 * units("m/s**2")))).to("ms").magnitude


@case("pint", 3.0, 4.0, 5.0)
def pint_energy(x):
    import pint

    units = pint.get_application_registry()
    return np.sum(0.5 * units.Quantity(2.0, "kg") * units.Quantity(x, "km/h") ** 2).m_as("J")


@case("pint", 25.0, 2.0)
def pint_gas(x):
    import pint

    q = pint.get_application_registry().Quantity
    return (q(8.314, "J/mol/K") * q(x[0], "degC").to("K") / q(x[1], "bar")).to("L/mol").magnitude


@case("xarray", 0.5, 1.2)
def xarray_misfit(x):
    import xarray as xr

    data = xr.DataArray(Y, dims="t", coords={"t": T})
    return ((x[0] * np.sin(x[1] * data.t) - data) ** 2).mean("t").item()


@case("xarray", 1.0, 2.0, 3.0, 4.0, 2.5, 0.5)
def xarray_weighted(x):
    import xarray as xr

    field = xr.DataArray(x.reshape(3, 2), dims=("lat", "lon"), coords={"lat": [0.0, 30.0, 60.0]})
    return float((field**2).weighted(np.cos(np.deg2rad(field.lat))).mean())


@case("xarray", 1.0, 2.0, 3.5, 4.0)
def xarray_integrate(x):
    import xarray as xr

    profile = xr.DataArray(x, dims="z", coords={"z": [0.0, 1.0, 3.0, 6.0]})
    return float((profile.differentiate("z") ** 2).integrate("z"))


_LAMBDIFIED = {}


def _lambdified(name):
    if not _LAMBDIFIED:
        import sympy as sp

        a, b, t = sp.symbols("a b t")
        _LAMBDIFIED["decay"] = sp.lambdify((a, b, t), sp.exp(-a * t) * sp.besselj(0, b * t) + sp.erf(a * t))
        arm = sp.Matrix([sp.cos(a) + sp.cos(a + b), sp.sin(a) + sp.sin(a + b)])
        _LAMBDIFIED["matrix"] = sp.lambdify((a, b), arm.jacobian([a, b]), "numpy", cse=True)
        _LAMBDIFIED["pieces"] = sp.lambdify(
            (a, b, t), sp.Piecewise((a * t**2, t < 1), (sp.Max(a * t, b), True)), "numpy"
        )
        _LAMBDIFIED["math"] = sp.lambdify((a, b), sp.sqrt(a) * sp.gamma(b) + sp.atan2(a, b), "math")
    return _LAMBDIFIED[name]


@case("sympy", 0.5, 1.2)
def sympy_fit(x):
    return np.sum((_lambdified("decay")(x[0], x[1], T) - Y) ** 2)


@case("sympy", 0.5, 1.2)
def sympy_matrix(x):
    return np.sum(np.linalg.solve(_lambdified("matrix")(*x), np.ones(2)) ** 2)


@case("sympy", 0.5, 1.2)
def sympy_piecewise(x):
    return np.sum(_lambdified("pieces")(x[0], x[1], T) ** 2) + _lambdified("math")(*x)


@case("scikit-fem", 1.0, 0.5)
def skfem_conductivity(x):
    import skfem
    from skfem.helpers import dot, grad

    basis = skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementTriP1())
    stiffness = skfem.BilinearForm(lambda u, v, w: (x[0] + x[1] * w.x[0]) * dot(grad(u), grad(v))).assemble(basis)
    load = skfem.LinearForm(lambda v, w: 1.0 * v).assemble(basis)
    return load @ skfem.solve(*skfem.condense(stiffness, load, D=basis.get_dofs()))


@case("scikit-fem", 0.1, 0.5, -0.3, 0.8)
def skfem_energy(x):
    import skfem
    from skfem.helpers import dot, grad

    basis = skfem.Basis(skfem.MeshTri(), skfem.ElementTriP1())
    return skfem.Functional(lambda w: np.sqrt(1 + dot(grad(w["u"]), grad(w["u"])))).assemble(
        basis, u=basis.interpolate(x)
    )


@case("scikit-fem", 1.0, 0.5)
def skfem_source(x):
    import skfem
    from skfem.models.poisson import laplace, mass

    basis = skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementTriP1())
    load = mass.assemble(basis) @ (x[0] * np.sin(x[1] * basis.doflocs[0]))
    return np.sum(skfem.solve(*skfem.condense(laplace.assemble(basis), load, D=basis.get_dofs())) ** 2) * 1e3


@case("geomdl", 1.0, 2.0, 3.0, 1.5)
def geomdl_control_points(x):
    from geomdl import BSpline

    curve = BSpline.Curve()
    curve.degree = 2
    curve.ctrlpts = [[0.0, 0.0], [x[0], x[1]], [x[2], x[3]], [4.0, 0.0]]
    curve.knotvector = [0, 0, 0, 0.5, 1, 1, 1]
    point = curve.evaluate_single(0.3)
    return (point[0] - 1) ** 2 + (point[1] - 1) ** 2


@case("geomdl", 0.7, 1.3)
def geomdl_weights(x):
    from geomdl import NURBS, operations

    curve = NURBS.Curve()
    curve.degree = 2
    curve.ctrlpts = [[0.0, 0.0], [1.0, 2.0], [3.0, 1.5], [4.0, 0.0]]
    curve.weights = [1.0, x[0], x[1], 1.0]
    curve.knotvector = [0, 0, 0, 0.5, 1, 1, 1]
    curve.sample_size = 6
    return operations.length_curve(curve)


@case("geomdl", 0.3)
def geomdl_parameter(x):
    from geomdl import BSpline

    curve = BSpline.Curve()
    curve.degree = 2
    curve.ctrlpts = [[0.0, 0.0], [1.0, 2.0], [3.0, 1.5], [4.0, 0.0]]
    curve.knotvector = [0, 0, 0, 0.5, 1, 1, 1]
    point, tangent = curve.derivatives(x[0], order=1)
    return point[1] * tangent[0]
