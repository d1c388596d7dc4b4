"""Moist air, neutrons, navigation, batteries, rankings, satellites, optics, options, psychology and geometry."""

import numpy as np

from benchmarks.packages.cases import T, Y, case


def _air():
    import psychrolib

    if psychrolib.PSYCHROLIB_UNITS is None:
        psychrolib.SetUnitSystem(psychrolib.SI)
    return psychrolib


@case("psychrolib", 25.0, 0.6, 101.0)
def psychro_enthalpy(x):
    air = _air()
    return air.GetMoistAirEnthalpy(x[0], air.GetHumRatioFromRelHum(x[0], x[1], 1e3 * x[2]))


@case("psychrolib", 25.0, 0.6)
def psychro_dew_point(x):
    air = _air()
    return air.GetTDewPointFromRelHum(x[0], x[1])


@case("psychrolib", 30.0, 20.0, 500.0)
def psychro_density(x):
    air = _air()
    pressure = air.GetStandardAtmPressure(x[2])
    return air.GetMoistAirDensity(x[0], air.GetHumRatioFromTWetBulb(x[0], x[1], pressure), pressure)


@case("periodictable", 1.1, 4.75)
def periodic_neutrons(x):
    import periodictable

    return sum(periodictable.neutron_sld("D2O", density=x[0], wavelength=x[1]))


@case("periodictable", 2.2, 8.1)
def periodic_xrays(x):
    import periodictable

    return sum(periodictable.xray_sld("SiO2", density=x[0], energy=x[1]))


@case("periodictable", 2.0, 1.0)
def periodic_mixture(x):
    import periodictable

    return periodictable.mix_by_weight("H2O@1", x[0], "D2O@1.11", x[1]).density


@case("ahrs", 0.1, 0.2, 0.05)
def ahrs_madgwick(x):
    from ahrs.filters import Madgwick

    estimator, q = Madgwick(gain=x[2]), np.array([1.0, 0, 0, 0])
    for _ in range(3):
        q = estimator.updateIMU(q, gyr=np.array([x[0], x[1], 0.3]), acc=np.array([0.5, 0.3, 9.7]))
    return 100 * q[1] + q[2]


@case("ahrs", 0.1, 0.2, 0.7)
def ahrs_conversions(x):
    from ahrs import DCM, Quaternion

    return np.sum(Quaternion(dcm=np.array(DCM(rpy=x))).to_angles() ** 2)


@case("ahrs", 48.0, 500.0)
def ahrs_gravity(x):
    from ahrs.utils import WGS

    return 1e3 * (WGS().normal_gravity(x[0], x[1]) - 9.8)


FREQUENCIES = np.logspace(-1, 3, 5)


@case("impedance", 0.1, 0.5, 0.02)
def impedance_elements(x):
    from impedance.models.circuits.elements import CPE, R, p, s

    z = s([R([x[0]], FREQUENCIES), p([R([x[1]], FREQUENCIES), CPE([x[2], 0.9], FREQUENCIES)])])
    return np.sum(np.abs(z - 0.3) ** 2)


@case("impedance", 0.1, 0.5, 0.02)
def impedance_circuit(x):
    from impedance.models.circuits import CustomCircuit

    circuit = CustomCircuit("R0-p(R1,C1)", initial_guess=list(x))
    return np.sum(np.abs(circuit.predict(FREQUENCIES, use_initial=True) - 0.3) ** 2)


@case("impedance", 0.1, 2.0)
def impedance_diffusion(x):
    from impedance.models.circuits.elements import G, Wo
    from impedance.models.circuits.fitting import rmse

    return rmse(Wo(list(x), FREQUENCIES), G([0.2, 1.0], FREQUENCIES))


MATCHES = [(0, 1), (1, 2), (2, 0), (0, 2), (0, 1)]


@case("choix", 0.3, -0.2, 0.1)
def choix_likelihood(x):
    import choix

    return choix.log_likelihood_pairwise(MATCHES, x) + choix.log_likelihood_rankings([(0, 1, 2), (2, 0, 1)], x)


@case("choix", 0.3, -0.2, 0.1)
def choix_probabilities(x):
    import choix

    return choix.probabilities([0, 2], x)[0] + choix.rmse(x, np.array([0.5, 0.0, -0.5]))


@case("choix", 0.3)
def choix_regularisation(x):
    import choix

    return choix.lsr_pairwise(3, MATCHES, alpha=x[0])[0]


def _satellite(x):
    from sgp4.model import WGS72, Satrec

    satellite = Satrec()
    satellite.sgp4init(WGS72, "i", 5, 25000.0, 2.8e-5, 0.0, 0.0, x[0], 1.2, x[1], 0.3, x[2], 2.0)
    return satellite


@case("sgp4", 0.01, 0.9, 0.065)
def sgp4_elements(x):
    return _satellite(x).sgp4_tsince(100.0)[1][2]


@case("sgp4", 45.0)
def sgp4_time(x):
    return np.linalg.norm(_satellite([0.01, 0.9, 0.065]).sgp4_tsince(x[0])[2])


@case("sgp4", 7000.0, 1.0, 7.2)
def sgp4_orbit(x):
    from sgp4.ext import rv2coe

    return sum(rv2coe([x[0], 300.0, 500.0], [0.2, x[1], x[2]], 398600.8)[2:5])


@case("prysm", 0.3, 0.2)
def prysm_strehl(x):
    from prysm import coordinates, geometry, polynomials, propagation

    r, t = coordinates.cart_to_polar(*coordinates.make_xy_grid(12, diameter=2))
    phase = 300 * (x[0] * polynomials.zernike_nm(2, 0, r, t) + x[1] * polynomials.zernike_nm(3, 1, r, t))
    wave = propagation.Wavefront.from_amp_and_phase(geometry.circle(1, r), phase, 0.6, 0.1)
    return wave.focus(100, Q=2).intensity.data[12, 12]


@case("prysm", 1.38, 0.1)
def prysm_coating(x):
    from prysm import thinfilm

    return abs(thinfilm.multilayer_stack_rt([(x[0], x[1]), (1.52, 10.0)], 0.55, "s", aoi=20)[0]) ** 2


@case("prysm", 4.0, 0.55)
def prysm_transfer(x):
    from prysm import otf

    return np.sum(otf.diffraction_limited_mtf(x[0], x[1], frequencies=100 * T))


@case("blackscholes", 55.0, 0.15, 1.2)
def options_price(x):
    from blackscholes import BlackScholesCall

    return BlackScholesCall(S=x[0], K=50, T=x[2], r=0.02, sigma=x[1]).price()


@case("blackscholes", 55.0, 0.15)
def options_greeks(x):
    from blackscholes import Black76Put

    return sum(Black76Put(F=x[0], K=50, T=1, r=0.02, sigma=x[1]).get_core_greeks().values())


@case("blackscholes", 55.0, 0.15)
def options_butterfly(x):
    from blackscholes import BlackScholesButterflyLong

    return BlackScholesButterflyLong(S=x[0], K1=40, K2=50, K3=60, T=1.0, r=0.02, sigma=x[1]).price()


@case("pingouin", 0.5, 1.2)
def pingouin_effect(x):
    import pingouin

    return pingouin.compute_effsize(Y + x[0] * T, np.sin(x[1] * T), eftype="hedges")


@case("pingouin", 0.5, 1.2)
def pingouin_distance_correlation(x):
    import pingouin

    return pingouin.distance_corr(Y + x[0] * T, np.sin(x[1] * T), n_boot=None)


@case("pingouin", 0.5, 1.2)
def pingouin_regression(x):
    import pingouin

    return pingouin.linear_regression(np.column_stack([T ** x[0], np.sin(x[1] * T)]), Y, as_dataframe=False)["r2"]


@case("scikit-spatial", 0.5, 1.2, 2.0)
def spatial_distance(x):
    from skspatial.objects import Plane

    return Plane.from_points([0, 0, 0.1], [1, x[0], 0], [0, 1, x[1]]).distance_point([1, 1, x[2]])


@case("scikit-spatial", 0.5, 1.2)
def spatial_fit(x):
    from skspatial.objects import Line

    points = np.column_stack([T, x[0] * T + Y, np.sin(x[1] * T)])
    return Line.best_fit(points).sum_squares(points)


@case("scikit-spatial", 0.5, 1.2, 2.0)
def spatial_intersection(x):
    from skspatial.objects import Line, Sphere, Vector

    a, b = Sphere([0, 0, 0], x[2]).intersect_line(Line([x[0], 0, 0], [1, x[1], 1]))
    return Vector(a).angle_between(b)
