"""Air, wind power, evaporation, peak shapes, economics, loudness, scattering, decay, splines and fuzzy sets."""

import numpy as np

from benchmarks.packages.cases import T, X, Y, case


@case("ambiance", 5000.0)
def ambiance_density(x):
    from ambiance import Atmosphere

    return Atmosphere(x[0]).density[0]


@case("ambiance", 3000.0, 15000.0)
def ambiance_reynolds(x):
    from ambiance import Atmosphere

    air = Atmosphere(x)
    return np.sum(air.speed_of_sound / air.kinematic_viscosity) / 1e7


@case("ambiance", 60000.0)
def ambiance_altitude(x):
    from ambiance import Atmosphere

    return Atmosphere.from_pressure(x[0]).h[0]


@case("windpowerlib", 100.0, 0.15)
def wind_profile(x):
    import pandas as pd
    from windpowerlib import wind_speed

    return wind_speed.logarithmic_profile(pd.Series(3 + T), 10, x[0], x[1]).mean()


@case("windpowerlib", 2.1, 3.3)
def wind_power(x):
    import pandas as pd
    from windpowerlib import power_output

    speeds = pd.Series(x[0] * T + x[1])
    return power_output.power_curve(speeds, pd.Series([0, 4.0, 8, 12, 25]), pd.Series([0, 50.0, 900, 2000, 2000])).sum()


@case("windpowerlib", 80.0, 100.0)
def wind_rotor(x):
    from windpowerlib import density, power_output

    air = density.barometric(101000.0 + 100 * Y, 0, x[1], 280.0 + T)
    return np.mean(power_output.power_coefficient_curve(4 + T, [0, 5, 10], [0, 0.4, 0.45], x[0], air)) / 1e3


def _weather(values):
    import pandas as pd

    return pd.Series(values, pd.date_range("2020-06-01", periods=12))


@case("pyet", 15.0, 0.9)
def pyet_hargreaves(x):
    import pyet

    mean = _weather(x[0] + T)
    return pyet.hargreaves(mean, mean + 5, mean - 4 - Y, x[1]).sum()


@case("pyet", 2.0, 100.0)
def pyet_penman_monteith(x):
    import pyet

    mean, sun = _weather(15 + T), _weather(15 + 3 * Y)
    return pyet.pm_fao56(mean, _weather(x[0] + Y), rs=sun, rh=_weather(60 + T), elevation=x[1], lat=0.9).sum()


@case("pyet", 0.65, 1.2)
def pyet_makkink(x):
    import pyet

    return ((pyet.makkink(_weather(15 + T), _weather(15 + 3 * Y) * x[1], elevation=50, k=x[0]) - 3) ** 2).mean()


@case("lmfit", 1.0, 1.5, 0.7)
def lmfit_peak(x):
    from lmfit.models import VoigtModel

    return np.sum((VoigtModel().eval(x=T, amplitude=x[0], center=x[1], sigma=x[2], gamma=0.3) - Y) ** 2)


@case("lmfit", 1.0, 1.5, 0.7)
def lmfit_parameters(x):
    from lmfit.models import ConstantModel, GaussianModel

    model = GaussianModel() + ConstantModel()
    return np.sum((model.eval(model.make_params(amplitude=x[0], center=x[1], sigma=x[2], c=0.1), x=T) - Y) ** 2)


@case("lmfit", 1.0, 1.5, 0.7)
def lmfit_shapes(x):
    from lmfit import lineshapes

    return np.sum((lineshapes.step(T, *x, form="erf") + lineshapes.pearson7(T, *x, expon=1.5) - Y) ** 2)


@case("quantecon", 0.8, 0.5)
def quantecon_stationary(x):
    import quantecon

    return quantecon.MarkovChain([[x[0], 1 - x[0]], [1 - x[1], x[1]]]).stationary_distributions[0, 0]


@case("quantecon", 0.95, 1.5)
def quantecon_regulator(x):
    import quantecon

    cost, policy, _ = quantecon.LQ(x[1], np.eye(2), [[1.05, -1], [0, 0.9]], [[-1], [0]], beta=x[0]).stationary_values()
    return cost[0, 0] + policy[0, 1]


@case("quantecon", 0.8, 0.5)
def quantecon_inequality(x):
    import quantecon

    return quantecon.gini_coefficient(np.exp(x[0] * T + x[1] * Y))


@case("pyloudnorm", 0.3, 1.1)
def loudness_integrated(x):
    import pyloudnorm

    t = np.arange(1000) / 4000
    return pyloudnorm.Meter(4000, block_size=0.1).integrated_loudness(x[0] * np.sin(900 * x[1] * t))


@case("pyloudnorm", 3.0, 0.8, 500.0)
def loudness_filter(x):
    import pyloudnorm

    return np.sum(pyloudnorm.IIRfilter(x[0], x[1], x[2], 4000, "peaking").apply_filter(Y) ** 2)


@case("pyloudnorm", 0.3, -3.0)
def loudness_peak(x):
    import pyloudnorm

    return np.sum(pyloudnorm.normalize.peak(Y + x[0] * T, x[1]) ** 2)


@case("miepython", 1.5, 0.1, 2.0)
def mie_extinction(x):
    import miepython

    return miepython.efficiencies_mx(x[0] - 1j * x[1], x[2])[0]


@case("miepython", 1.33, 0.3)
def mie_spectrum(x):
    import miepython

    return np.sum(miepython.efficiencies(x[0] - 0.01j, x[1], np.array([0.45, 0.6]))[3])


@case("miepython", 1.5, 1.7)
def mie_phase_function(x):
    import miepython

    return np.sum(miepython.i_unpolarized(x[0] - 0.02j, x[1], np.array([-0.5, 0.2, 0.9])))


@case("radioactivedecay", 10.0, 20.0)
def decay_chain(x):
    import radioactivedecay

    return radioactivedecay.Inventory({"Mo-99": x[0]}, "Bq").decay(x[1], "h").activities("Bq")["Tc-99m"]


@case("radioactivedecay", 2.0, 3.0)
def decay_mixture(x):
    import radioactivedecay

    sample = radioactivedecay.Inventory({"H-3": x[0], "C-14": x[1]}, "mol")
    return sample.mass_fractions()["H-3"]


@case("radioactivedecay", 5.0)
def decay_count(x):
    import radioactivedecay

    return radioactivedecay.Inventory({"I-131": 1.0}, "Bq").cumulative_decays(x[0], "d")["I-131"]


def _spline(x):
    import splipy

    basis = splipy.BSplineBasis(3, [0, 0, 0, 0.5, 1, 1, 1])
    return splipy.Curve(basis, [[0, 0], [x[0], x[1]], [3, x[2]], [4, 0]])


@case("splipy", 1.0, 2.0, 1.5)
def splipy_length(x):
    return _spline(x).length()


@case("splipy", 1.0, 2.0, 1.5)
def splipy_curvature(x):
    return np.sum(_spline(x).rotate(0.3).insert_knot(0.25).curvature(np.array([0.1, 0.6])))


@case("splipy", 1.0, 2.0)
def splipy_area(x):
    from splipy import surface_factory

    return surface_factory.cylinder(r=x[0], h=x[1]).area()


@case("scikit-fuzzy", 4.1, 1.3)
def fuzzy_centroid(x):
    import skfuzzy

    universe = np.linspace(0, 10, 21)
    return skfuzzy.defuzz(universe, np.fmin(0.7, skfuzzy.gaussmf(universe, x[0], x[1])), "centroid")


@case("scikit-fuzzy", 0.4, 1.3, 2.7)
def fuzzy_triangle(x):
    import skfuzzy

    return np.sum((skfuzzy.trimf(T, x) + skfuzzy.gbellmf(T, *x) - Y) ** 2)


@case("scikit-fuzzy", 0.4, 1.3)
def fuzzy_clusters(x):
    import skfuzzy

    start = np.array([T, 3.1 - T]) / 3.1
    return skfuzzy.cmeans((X * x).T, 2, 2.0, error=0, maxiter=4, init=start)[-1]
