"""Chemical engineering, geodesy, audio, images, survival, geostatistics, attitude, frames, proteins and units."""

import numpy as np

from benchmarks.packages.cases import T, X, Y, case


@case("thermo", 400.0, 1.0)
def thermo_equation_of_state(x):
    from thermo.eos import PR

    state = PR(Tc=507.6, Pc=3025000.0, omega=0.2975, T=x[0], P=x[1] * 1e6)
    return state.H_dep_l / 1e3 + state.V_l * 1e4


@case("thermo", 330.0, 0.3)
def thermo_activity(x):
    from thermo import NRTL

    model = NRTL(T=x[0], xs=[x[1], 1 - x[1]], tau_bs=[[0, -60.0], [670.0, 0]], alpha_cs=[[0, 0.3], [0.3, 0]])
    return sum(model.gammas())


@case("thermo", 1.7, 0.75, 0.5)
def thermo_flash(x):
    from chemicals.rachford_rice import flash_inner_loop

    return flash_inner_loop([0.4, 0.2, 0.1, 0.1, 0.1, 0.1], [x[0], x[1], x[2], 2.5, 0.3, 0.9])[0]


@case("pymap3d", 42.0, -82.0, 200.0)
def pymap_range(x):
    import pymap3d

    azimuth, elevation, distance = pymap3d.geodetic2aer(42.3, -81.5, 1000.0, *x)
    return azimuth + elevation + distance / 1e3


@case("pymap3d", 660.0, -4700.0, 4247.0)
def pymap_altitude(x):
    import pymap3d

    latitude, _, height = pymap3d.ecef2geodetic(*(1e3 * x))
    return latitude + height / 1e3


@case("pymap3d", 10.0, 20.0)
def pymap_geodesic(x):
    from pymap3d import vincenty

    return vincenty.vdist(x[0], x[1], 35.0, 60.0)[0] / 1e3


def _tone(x):
    t = np.arange(256) / 256
    return x[0] * np.sin(40 * x[1] * t) + np.cos(170 * t) * np.exp(-x[0] * t)


@case("librosa", 0.8, 1.3)
def librosa_spectrum(x):
    import librosa

    return np.mean(librosa.amplitude_to_db(np.abs(librosa.stft(_tone(x), n_fft=64)), top_db=None))


@case("librosa", 0.8, 1.3)
def librosa_cepstrum(x):
    import librosa

    return np.mean(librosa.feature.mfcc(y=_tone(x), sr=8000, n_mfcc=4, n_fft=64, hop_length=32, n_mels=8) ** 2)


@case("librosa", 0.8, 1.3)
def librosa_centroid(x):
    import librosa

    return np.mean(librosa.feature.spectral_centroid(y=_tone(x), sr=8000, n_fft=64, hop_length=32))


def _image(x):
    grid = np.linspace(0, 1, 10)
    return 0.5 + 0.4 * np.sin(5 * x[0] * grid)[:, None] * np.cos(3 * x[1] * grid + grid[:, None])


@case("scikit-image", 0.8, 1.3)
def skimage_similarity(x):
    from skimage.metrics import structural_similarity

    return structural_similarity(_image(x), _image([1.0, 1.0]), data_range=1.0)


@case("scikit-image", 0.8, 1.3)
def skimage_edges(x):
    from skimage import filters

    return np.sum(filters.sobel(filters.gaussian(_image(x), sigma=1.0)) ** 2)


@case("scikit-image", 1.2, 0.3, 0.5)
def skimage_alignment(x):
    from skimage import transform

    moved = transform.SimilarityTransform(scale=x[0], rotation=x[1], translation=(x[2], 0.1))(X)
    return np.sum(transform.estimate_transform("affine", X, moved + 0.1 * np.sin(moved)).params ** 2)


@case("lifelines", 1.5, 1.2)
def lifelines_hazard(x):
    from lifelines import WeibullFitter

    fitter = WeibullFitter()
    fitter.lambda_, fitter.rho_ = x
    return fitter.percentile(0.3)


@case("lifelines", 1.5, 1.2)
def lifelines_restricted_mean(x):
    import pandas as pd
    from lifelines.utils import restricted_mean_survival_time

    return restricted_mean_survival_time(pd.DataFrame({"s": np.exp(-((T / x[0]) ** x[1]))}, index=T), t=2.5)


@case("lifelines", 1.5, 1.2)
def lifelines_weighted_survival(x):
    from lifelines import KaplanMeierFitter

    return KaplanMeierFitter().fit(T, Y > 0.4, weights=x[0] + np.sin(x[1] * T)).predict(1.5)


@case("gstools", 1.2, 0.8, 0.1)
def gstools_variogram(x):
    import gstools

    return np.sum((gstools.Exponential(dim=2, var=x[0], len_scale=x[1], nugget=x[2]).variogram(T) - Y) ** 2)


@case("gstools", 1.2, 0.5, 0.3)
def gstools_anisotropy(x):
    import gstools

    return np.sum(gstools.Matern(dim=2, len_scale=x[0], anis=x[1], angles=x[2], nu=1.5).cov_spatial(X.T))


@case("gstools", 0.4)
def gstools_normaliser(x):
    import gstools

    return gstools.normalizer.BoxCox(lmbda=x[0]).loglikelihood(T + Y)


@case("pyquaternion", 0.3, 0.8, 0.5)
def quaternion_rotate(x):
    from pyquaternion import Quaternion

    return np.sum((Quaternion(axis=[1, x[0], x[1]], angle=x[2]).rotate(np.array([1.0, 2.0, 3.0])) - 1) ** 2)


@case("pyquaternion", 0.3, 0.8, 0.4)
def quaternion_slerp(x):
    from pyquaternion import Quaternion

    between = Quaternion.slerp(Quaternion(1, x[0], 0, 0.2), Quaternion(0.5, 0, x[1], 0.1), x[2])
    return between.yaw_pitch_roll[1]


@case("pyquaternion", 0.3, 0.8, 0.4)
def quaternion_integrate(x):
    from pyquaternion import Quaternion

    q = Quaternion()
    for _ in range(3):
        q.integrate(x, 0.2)
    return Quaternion.distance(q, Quaternion(0.9, 0.1, 0.3, 0.2).normalised)


def _frame(stiffness=5000.0, load=-10.0, height=3.0):
    from anastruct import SystemElements

    frame = SystemElements(EA=15000, EI=stiffness, mesh=5)
    frame.add_element([[0, 0], [0, height]])
    frame.add_element([[0, height], [4, height]])
    frame.add_support_fixed(1)
    frame.add_support_hinged(3)
    frame.q_load(q=load, element_id=2)
    frame.solve()
    return frame


@case("anastruct", 5000.0)
def anastruct_stiffness(x):
    return 1e3 * _frame(stiffness=x[0]).get_node_displacements(2)["phi_z"]


@case("anastruct", -10.0)
def anastruct_load(x):
    return _frame(load=x[0]).get_node_results_system(1)["Fy"] ** 2


@case("anastruct", 0.2, 0.4)
def anastruct_section(x):
    from anastruct.sectionbase import properties

    return sum(properties.rectangle_properties(b=x[0], h=x[1])[1:]) / 1e9


@case("biopython", 0.5, 1.2)
def biopython_superposition(x):
    from Bio.SVDSuperimposer import SVDSuperimposer

    fit, atoms = SVDSuperimposer(), np.column_stack([X, T])
    fit.set(atoms, atoms + x[0] * np.sin(x[1] * atoms))
    fit.run()
    return fit.get_rms()


@case("biopython", 0.5, 1.2, 0.7)
def biopython_dihedral(x):
    from Bio.PDB.vectors import Vector, calc_dihedral

    return calc_dihedral(Vector(1, 0, 0), Vector(0, 0, 0), Vector(0, 0.2, 1), Vector(*x))


@case("biopython", 50.0, 1.5, 25.0)
def biopython_melting(x):
    from Bio.SeqUtils import MeltingTemp

    return MeltingTemp.Tm_NN("CGTTCCAAAGATGTGGGCATGAGCTTAC", Na=x[0], Mg=x[1], dnac1=x[2], dnac2=10, saltcorr=7)


@case("unyt", 1.5, 0.2)
def unyt_pendulum(x):
    import unyt

    return (2 * np.pi * np.sqrt((x[0] * unyt.m + x[1] * unyt.ft) / unyt.standard_gravity)).to_value("ms")


@case("unyt", 3.0, 4.0, 5.0)
def unyt_energy(x):
    import unyt

    speeds = unyt.unyt_array(x, "km/hr")
    return float((unyt.kg * np.dot(speeds, speeds)).to("J"))


@case("unyt", 300.0, 2.0)
def unyt_equivalence(x):
    import unyt

    return unyt.unyt_quantity(x[0] * x[1], "K").to("eV", "thermal").v ** 2
