"""How much slower a package's code runs inside a function under `grad`, if it meets no tracer."""

import functools
import time

import numpy as np

import fad


def algebra(x):
    import sympy
    from sympy.core.cache import clear_cache

    clear_cache()
    t = sympy.Symbol("t")
    return sympy.integrate(t**2 * sympy.exp(-t) * sympy.sin(t), t)


def graph(x):
    import networkx

    return networkx.betweenness_centrality(networkx.grid_2d_graph(12, 12))


def forest(x):
    from sklearn.ensemble import RandomForestRegressor

    points = np.random.default_rng(0).normal(size=(200, 4))
    return RandomForestRegressor(20, random_state=0).fit(points, np.sin(points[:, 0]))


def steam(x):
    from iapws import IAPWS95

    return IAPWS95(P=1.0, T=500.0).h


def many_small_calls(x):
    import fluids

    return sum(fluids.friction_factor(1e4 + i, eD=1e-4) for i in range(10_000))


LONG = {f.__name__: f for f in (algebra, graph, forest, steam, many_small_calls)}


def _seconds(call):
    times = []
    for _ in range(5):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def seconds(f, x):
    """The time of `f` at a constant point: plain, and as a part of a function under `grad`."""

    def around(part, t):
        part(x)
        return t

    def under_grad(part):
        return _seconds(functools.partial(fad.grad(functools.partial(around, part)), 1.0))

    return _seconds(lambda: f(x)), under_grad(f) - under_grad(id)
