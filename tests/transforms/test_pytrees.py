import math

import fad


def exponential(x):
    return math.exp(x)


def test_map_reaches_into_its_function(run):
    assert run(fad.grad(lambda p: fad.tree.map(exponential, p)["a"]))({"a": 0.0}) == {"a": 1}
