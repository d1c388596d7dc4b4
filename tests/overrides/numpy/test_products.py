"""`einsum` and the other products, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fad


def random_einsum(rng):
    """Subscripts with repeated labels, ellipses and stretched axes, and operands to suit."""
    lengths, stack = dict(zip("aBcde", rng.choice([0, 1, 2, 3, 5], 5, p=[0.04, *[0.24] * 4]), strict=True)), (2, 3)
    texts, operands = [], []
    for _ in range(rng.integers(1, 5)):
        labels = list(rng.choice(list(lengths), rng.integers(0, 4)))
        own = {label: 1 if rng.random() < 0.15 else lengths[label] for label in sorted(set(labels))}
        shape = [own[label] for label in labels]
        if rng.random() < 0.3:
            place = rng.integers(len(labels) + 1)
            labels.insert(place, "...")
            shape[place:place] = [rng.choice([n, 1]) for n in stack[rng.integers(3) :]]
        texts.append("".join(labels))
        operands.append(rng.normal(size=shape))
    subscripts = ",".join(texts)
    if rng.random() < 0.7:
        output = [label for label in rng.permutation([*lengths]) if label in subscripts and rng.random() < 0.5]
        output.insert(rng.integers(len(output) + 1), "...")
        subscripts += "->" + "".join(output)
    return subscripts, operands


def test_random_einsums():
    rng = np.random.default_rng(0)
    for _ in range(300):
        subscripts, operands = random_einsum(rng)
        want = np.einsum(subscripts, *operands)
        value, pull = fad.vjp(lambda *xs, s=subscripts: np.einsum(s, *xs), *operands)
        assert_allclose(value, want, atol=1e-12, strict=True, err_msg=subscripts)
        weights = rng.normal(size=want.shape)
        for i, cotangent in enumerate(pull(weights)):
            step = rng.normal(size=operands[i].shape)
            moved = np.einsum(subscripts, *operands[:i], step, *operands[i + 1 :])
            assert_allclose(np.sum(cotangent * step), np.sum(weights * moved), atol=1e-10, err_msg=subscripts)


@pytest.mark.parametrize("f", [lambda *xs: np.einsum("ij,jk,kl,l", *xs), lambda *xs: np.linalg.multi_dot(xs)])
def test_a_chain_is_multiplied_in_the_cheap_order(f):
    program = fad.make_program(f)(*np.ones((3, 20, 20)), np.ones(20))
    assert [(e.primitive.name, e.outputs[0].type.shape) for e in program.equations] == [("matmul", (20,))] * 3


def test_einsum_keywords():
    a = np.arange(4.0).reshape(2, 2)

    def f(x):
        out = np.zeros_like(x)
        np.einsum("ij,jk", x, x, out=out, optimize=True)
        path = np.einsum_path("ij,jk,kl", x, x, x)[0]
        narrow = np.einsum("ij,j", x, a[0], dtype="f4", casting="same_kind", order="F")
        return out, np.einsum("ij,jk,kl", x, x, x, optimize=path), narrow, np.einsum("ij,jk", x > 1, x > 0)

    for got, want in zip(fad.jit(f)(a), f(a), strict=True):
        assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("subscripts", ["ij,jk", "i,ij", "ii,ij", "ij,ij->ii", "ij,ij->k", "...j,ij->j", "ij", "i1,ij"])
def test_bad_subscripts(subscripts):
    with pytest.raises(ValueError, match=r"subscript|broadcast|ellipsis"):
        fad.vjp(lambda x: np.einsum(subscripts, x, x), np.ones((2, 3)))


def test_the_first_power_is_the_matrix_itself_and_others_are_new():
    def f(a):
        np.linalg.matrix_power(a, 0)[0] = 7
        np.linalg.matrix_power(a, 2)[0] = 7
        np.linalg.matrix_power(a, 1)[1] = 5
        return a

    assert_array_equal(fad.vjp(f, np.eye(2))[0], f(np.eye(2)))
