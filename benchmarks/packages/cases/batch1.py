"""Control, colour, statistics, atoms, weather, steam, rotations, radio, meshes and graphs."""

import numpy as np

from benchmarks.packages.cases import T, X, Y, case


@case("control", 2.0, 0.5)
def control_loop_gain(x):
    import control

    loop = control.feedback(control.tf([x[0], x[1]], [1, 0]) * control.tf([1], [1, 2, 1]))
    return np.sum(np.abs(loop(1j * T)) ** 2)


@case("control", 2.0, 0.4)
def control_step(x):
    import control

    system = control.ss([[0, 1], [-x[0], -x[1]]], [[0], [1]], [[1, 0]], 0)
    return np.sum((control.step_response(system, np.linspace(0, 3, 8)).outputs - 0.5) ** 2)


@case("control", 1.0, 0.3)
def control_regulator(x):
    import control

    gain, _, _ = control.lqr(np.array([[0.0, 1.0], [-1.0, -0.2]]), np.array([[0.0], [1.0]]), np.diag([x[0], 1.0]), x[1])
    return np.sum(gain**2)


@case("colour-science", 0.3, 0.5, 0.2)
def colour_difference(x):
    import colour

    return colour.delta_E(colour.XYZ_to_Lab(colour.sRGB_to_XYZ(x)), [50.0, -20.0, 15.0])


@case("colour-science", 19.0, 20.5, 21.8)
def colour_appearance(x):
    import colour

    seen = colour.XYZ_to_CIECAM02(x, [95.05, 100.0, 108.88], 318.31, 20.0)
    return seen.J + seen.C


@case("colour-science", 5000.0)
def colour_blackbody(x):
    import colour

    spectrum = colour.sd_blackbody(x[0], colour.SpectralShape(400, 700, 20))
    return colour.XYZ_to_xy(colour.sd_to_XYZ(spectrum, method="Integration"))[0]


@case("statsmodels", 0.1, 0.5, -0.3)
def statsmodels_logit(x):
    import statsmodels.api as sm

    return sm.Logit(1.0 * (Y > 0.7), sm.add_constant(X)).loglike(x)


@case("statsmodels", 0.8, 1.5)
def statsmodels_least_squares(x):
    import statsmodels.api as sm

    fit = sm.OLS(Y, sm.add_constant(np.column_stack([np.exp(-x[0] * T), np.sin(x[1] * T)]))).fit()
    return fit.ssr + fit.params[1]


@case("statsmodels", 0.5, 0.3)
def statsmodels_autocorrelation(x):
    from statsmodels.tsa.arima_process import arma_acf

    return np.sum((arma_acf([1, -x[0]], [1, x[1]], lags=5) - 0.5) ** 2)


@case("ase", 1.1, 0.3, 1.2)
def ase_lennard_jones(x):
    from ase import Atoms
    from ase.calculators.lj import LennardJones

    atoms = Atoms("Ar3", positions=[[0, 0, 0], [x[0], 0, 0], [x[1], x[2], 0]])
    atoms.calc = LennardJones()
    return atoms.get_potential_energy()


@case("ase", 0.96, 1.8)
def ase_inertia(x):
    from ase import Atoms

    water = Atoms("OH2", positions=[[0, 0, 0], [x[0], 0, 0], [x[0] * np.cos(x[1]), x[0] * np.sin(x[1]), 0]])
    return water.get_moments_of_inertia()[0] + water.get_angle(1, 0, 2) / 100


@case("ase", 0.2, 0.4, 300.0)
def ase_free_energy(x):
    from ase.thermochemistry import HarmonicThermo

    return HarmonicThermo(x[:2]).get_helmholtz_energy(x[2], verbose=False)


@case("metpy", 25.0, 60.0)
def metpy_dewpoint(x):
    import metpy.calc as mc
    from metpy.units import units

    return mc.dewpoint_from_relative_humidity(units.Quantity(x[0], "degC"), x[1] * units.percent).m


@case("metpy", 850.0, 293.0, 288.0)
def metpy_theta_e(x):
    import metpy.calc as mc
    from metpy.units import units

    return mc.equivalent_potential_temperature(x[0] * units.hPa, x[1] * units.K, x[2] * units.K).m


@case("metpy", 0.5, 1.2)
def metpy_vorticity(x):
    import metpy.calc as mc
    from metpy.units import units

    east, north = np.meshgrid(T[:4], T[:5])
    u, v = np.sin(x[0] * north) * units("m/s"), np.cos(x[1] * east) * units("m/s")
    return np.sum(mc.vorticity(u, v, dx=1.0 * units.m, dy=2.0 * units.m).m ** 2)


@case("iapws", 3.0, 700.0)
def iapws_enthalpy(x):
    from iapws import IAPWS97

    return IAPWS97(P=x[0], T=x[1]).h


@case("iapws", 8.0, 750.0, 0.02)
def iapws_turbine(x):
    from iapws import IAPWS97

    inlet = IAPWS97(P=x[0], T=x[1])
    return inlet.h - IAPWS97(P=x[2], s=inlet.s).h


@case("iapws", 998.0, 298.15)
def iapws_transport(x):
    import iapws

    return 1e3 * iapws._Viscosity(x[0], x[1]) + iapws._ThCond(x[0], x[1])


@case("transforms3d", 0.3, -0.4, 0.8)
def transforms_euler(x):
    from transforms3d import euler

    return np.sum((euler.euler2mat(*x, "rzyx") @ [1.0, 2.0, 0.5] - 1) ** 2)


@case("transforms3d", 0.3, -0.4, 0.8)
def transforms_quaternion(x):
    from transforms3d import euler, quaternions

    q = quaternions.qmult(quaternions.mat2quat(euler.euler2mat(*x)), quaternions.axangle2quat([0, 1, 1], 0.4))
    return quaternions.quat2axangle(q)[1]


@case("transforms3d", 1.5, 0.2, 0.7)
def transforms_decompose(x):
    from transforms3d import affines, axangles

    a = affines.compose([1, 2, 3], axangles.axangle2mat([1, 1, 0], x[2]), [x[0], 1, 2], [x[1], 0, 0])
    _, rotation, zooms, shears = affines.decompose44(a @ a)
    return rotation[0, 1] + np.sum(zooms) + shears[0]


@case("scikit-rf", 2.0, 5.0)
def skrf_matching(x):
    import skrf

    line = skrf.media.DefinedGammaZ0(skrf.Frequency(1, 2, 4, "GHz"))
    return np.sum((line.shunt_capacitor(x[0] * 1e-12) ** line.inductor(x[1] * 1e-9) ** line.load(0.3)).s_mag ** 2)


@case("scikit-rf", 30.0, 20.0, 0.7)
def skrf_input_impedance(x):
    from skrf import tlineFunctions as lines

    return np.abs(lines.zl_2_Gamma0(50, lines.zl_2_zin(50, x[0] + 1j * x[1], 1j * x[2])) - 0.1)[0]


@case("scikit-rf", 3.0, 4.4)
def skrf_microstrip(x):
    import skrf

    line = skrf.media.MLine(skrf.Frequency(1, 5, 3, "GHz"), w=x[0] * 1e-3, h=1.6e-3, t=35e-6, ep_r=x[1], tand=0.02)
    return np.sum((line.z0.real - 50) ** 2)


FACES = [[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]]


@case("trimesh", 0.2, 0.3, 1.4)
def trimesh_compactness(x):
    import trimesh

    mesh = trimesh.Trimesh(np.vstack([[[0, 0, 0], [1, 0, 0], [0, 1, 0]], x]), FACES, process=False)
    return mesh.area**3 / mesh.volume**2


@case("trimesh", 1.0, 2.0, 0.4)
def trimesh_inertia(x):
    import trimesh

    box = trimesh.creation.box(extents=[x[0], x[1], 1.5])
    box.apply_transform(trimesh.transformations.rotation_matrix(x[2], [0, 0, 1]))
    return box.moment_inertia[0, 0]


@case("trimesh", 0.5, 1.2)
def trimesh_registration(x):
    import trimesh

    a = np.column_stack([X, T])
    return trimesh.registration.procrustes(a, a + np.sin(x[0] * a) * x[1])[2]


def _network(x):
    import networkx as nx

    graph = nx.Graph()
    graph.add_weighted_edges_from([(0, 1, x[0]), (1, 2, x[1]), (0, 2, x[2]), (2, 3, 1.0), (1, 3, 2.9)])
    return graph


@case("networkx", 1.0, 1.5, 3.0)
def networkx_paths(x):
    import networkx as nx

    return nx.average_shortest_path_length(_network(x**2 / 2), weight="weight")


@case("networkx", 1.0, 1.5, 3.0)
def networkx_laplacian(x):
    import networkx as nx

    a = nx.to_numpy_array(_network(x))
    return np.linalg.eigvalsh(np.diag(a.sum(1)) - a)[1]


@case("networkx", 1.0, 1.5, 3.0)
def networkx_modularity(x):
    import networkx as nx

    graph = _network(x)
    return nx.community.modularity(graph, [{0, 1}, {2, 3}]) + nx.average_clustering(graph, weight="weight")
