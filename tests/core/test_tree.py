import collections
import dataclasses

import numpy as np
import pytest

import fad

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True)
class Checked:
    width: float

    def __post_init__(self):
        assert self.width > 0


TREE = {"z": [1.0, None], "a": Pair(Checked(2.0), collections.OrderedDict(y=3.0, x=4.0))}


def test_round_trip_keeps_types_and_order():
    leaves, structure = fad.tree.flatten(TREE)
    assert leaves == [2, 4, 3, 1]
    assert structure.paths() == ["['a'].a.width", "['a'].b['x']", "['a'].b['y']", "['z'][0]"]
    assert repr(fad.tree.unflatten(structure, leaves)) == repr(TREE)
    with pytest.raises(fad.errors.ArgumentError, match="4 leaves"):
        fad.tree.unflatten(structure, leaves[1:])


def test_map_matches_dicts_by_key_and_names_a_mismatch():
    assert fad.tree.map(max, {"a": 1, "b": 4}, {"b": 2, "a": 3}) == {"a": 3, "b": 4}
    with pytest.raises(fad.errors.ArgumentError, match=r"tree 2\['z'\]"):
        fad.tree.map(max, TREE, {**TREE, "z": [1.0]})


def test_a_gradient_need_not_pass_the_classes_checks():
    assert fad.grad(lambda c: -c.width)(Checked(1.0)).width == -1


def test_ravel_restores_shapes_dtypes_and_static_leaves(run):
    vector, unravel = fad.tree.ravel({"w": np.ones((2, 2), "f4"), "b": 3.0, "layers": 2})
    back = unravel(2 * vector)
    assert (back["b"], back["layers"], back["w"].dtype, back["w"].shape) == (6, 2, np.float32, (2, 2))
    assert run(fad.grad(lambda v: unravel(v)["w"].sum() * unravel(v)["b"]))(vector).tolist() == [4, 3, 3, 3, 3]
