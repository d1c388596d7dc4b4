"""An instance of a subclass of ndarray behaves with traced numbers as it does with plain ones."""

import copy
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import fad
from fad.errors import FadError, UnsupportedError
from tests.helpers.packages import check_gradient

X = np.array([[1.3, 0.4], [0.7, 2.1]])
DATA = np.array([[0.5, 4.0], [2.0, 1.5]])

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


class Tagged(np.ndarray):
    """Counts the views and copies that led to it."""

    def __new__(cls, values):
        new = np.asarray(values).view(cls)
        new.depth = 1
        return new

    def __array_finalize__(self, parent):
        self.depth = getattr(parent, "depth", -1) + 1


class Centimetres(np.ndarray):
    """Ufuncs see it in metres."""

    __slots__ = ("factor",)

    def __new__(cls, values):
        return np.asarray(values).view(cls)

    def __array_finalize__(self, parent):
        self.factor = 0.01

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **options):
        inputs = [x.factor * x.view(np.ndarray) if isinstance(x, Centimetres) else x for x in inputs]
        if out:
            options["out"] = tuple(np.asarray(x) for x in out)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)


KINDS = {
    "tagged": Tagged,
    "centimetres": Centimetres,
    "matrix": np.matrix,
    "masked": lambda values: np.ma.array(values, mask=[[0, 1], [0, 0]]),
}


def written(a, x):
    b = a.copy()
    b[0] = x[1]
    b *= x
    view = b.T
    view[1, 1] = x[0, 0]
    return b


def accumulated(a, x):
    total = np.zeros_like(a)
    total += a * x
    return total


USES = [
    *(lambda a, x: a * x, lambda a, x: x * a, lambda a, x: x[0, 0] - a, lambda a, x: a / x[0, 1]),
    *(lambda a, x: float(x[0, 0]) * a, lambda a, x: DATA + a * x, lambda a, x: a**2 + x, lambda a, x: -abs(a) @ x),
    *(lambda a, x: np.hypot(a, x), lambda a, x: np.log(a - x), lambda a, x: np.maximum.reduce(a + x)),
    *(lambda a, x: (a > x) * x, lambda a, x: (a + x).sum(), lambda a, x: np.mean(a + x, axis=0)),
    *(lambda a, x: np.std(a + x, axis=1), lambda a, x: (a + x).max(0), lambda a, x: np.cumsum(a + x)),
    *(lambda a, x: np.trace(a + x), lambda a, x: np.clip(a, 1.0, x + 0.95), lambda a, x: np.diff(a + x)),
    *(lambda a, x: np.median(a + x), lambda a, x: np.average(a, weights=x), lambda a, x: np.sort(a + x)),
    *(lambda a, x: np.dot(x, a), lambda a, x: a.dot(x), lambda a, x: x.dot(a), lambda a, x: np.kron(a, x)),
    *(lambda a, x: np.concatenate([a, x]), lambda a, x: np.vstack([x, a]), lambda a, x: np.where(DATA > 1, a, x)),
    *(lambda a, x: np.linalg.solve(x, a), lambda a, x: np.linalg.inv(a + x), lambda a, x: np.linalg.norm(a + x)),
    *(lambda a, x: np.einsum("ij,jk", a, x), lambda a, x: np.fft.fft(a + x).real, lambda a, x: np.asarray(a) * x),
    *(lambda a, x: np.asanyarray(a) * x, lambda a, x: np.array(a, subok=True) + x, lambda a, x: np.array([a, x])),
    *(lambda a, x: (a.T + x)[0], lambda a, x: a[1, 0] * x, lambda a, x: a.reshape(1, 4) * x.ravel()),
    *(lambda a, x: a.astype(complex).real + x, lambda a, x: sum(row * x[0, 0] for row in a)),
    *(lambda a, x: np.squeeze(a[:1]) * x[0, 0], lambda a, x: np.tile(a, 2) * x[0, 0], lambda a, x: a[x > 1] * x[0, 0]),
    *(lambda a, x: np.dot._implementation(a, x), lambda a, x: np.linalg.inv._implementation(np.asarray(a) + x)),
    *(lambda a, x: np.roll(a + x, 1), lambda a, x: np.gradient(a + x)[0]),
    *(lambda a, x: np.choose([[0, 1], [1, 0]], [a, x]), lambda a, x: np.broadcast_to(a + x, (2, 2, 2))),
    *(lambda a, x: scipy.stats.norm.logpdf(a, x),),
    *(lambda a, x: copy.deepcopy(a) + x, lambda a, x: scipy.linalg.expm(np.asarray(a) * x), written, accumulated),
]


def described(x):
    """Everything about a result but its numbers, and those that count."""
    numbers = np.asarray(x.filled(0.25) if isinstance(x, np.ma.MaskedArray) else x)
    weights = np.arange(1.0, numbers.size + 1).reshape(numbers.shape)
    return np.sum(weights * numbers**2), (type(x), np.shape(x), getattr(x, "depth", None))


@pytest.mark.parametrize(("kind", "holds_tracer"), [*[(kind, True) for kind in KINDS], ("masked", False)])
@pytest.mark.parametrize("use", USES, ids=range(len(USES)))
def test_same_result_and_class_as_with_plain_numbers(use, kind, holds_tracer):
    seen, constant = [], KINDS[kind](DATA.copy())

    def f(x):
        with np.errstate(invalid="ignore"):
            value, rest = described(use(KINDS[kind](DATA * x) if holds_tracer else constant, x))
        seen.append(rest)
        return value

    try:
        if np.isnan(f(X)):
            return
    except ValueError:
        with pytest.raises(ValueError):
            fad.grad(f)(X)
        return
    check_gradient(f, X, compiled=False)
    np.testing.assert_allclose(fad.jit(f, backend="numpy")(X), f(X))
    assert set(seen) == {seen[0]}


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.ma.masked_greater(x, 2.0).mean(),
        lambda x: np.ma.masked_invalid(x * [[1, np.nan], [1, 1]]).var(ddof=1),
        lambda x: np.ma.sqrt(x - 0.5).sum(),
        lambda x: np.ma.dot(np.ma.masked_less(x, 0.5), x).sum(),
        lambda x: np.ma.average(np.ma.masked_less(DATA, 1), weights=x),
        lambda x: np.ma.concatenate([x, np.ma.masked_less(DATA, 1)]).compressed() @ np.arange(7.0),
        lambda x: np.ma.array(x[0]) @ x[1],
        lambda x: np.ma.median(np.ma.masked_less(x, 0.5)),
        lambda x: scipy.stats.zscore(np.ma.masked_less(x.ravel(), 0.5))[0],
        lambda x: scipy.stats.gmean(np.ma.masked_less(x.ravel(), 0.5)),
        lambda x: (np.matrix(x).I * np.asmatrix(DATA) ** 2).A.sum(),
        lambda x: float(np.bmat([[x, DATA]]).sum(0)[0, 1]) + (np.matrix([[x[0, 0], 1.0]]) * x)[0, 0],
    ],
)
def test_functions_of_masked_arrays_and_matrices(f):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        check_gradient(f, X)


def test_a_function_whose_source_reaches_compiled_code():
    check_gradient(lambda x: np.linspace(Tagged(x), DATA, 3).prod() + np.percentile(Tagged(x), 30), X)
    check_gradient(lambda x: np.unique(Tagged(x), axis=0)[0] @ x[1], X)
    with pytest.raises(UnsupportedError):  # the mask may matter
        fad.grad(lambda x: np.unique(KINDS["masked"](x), axis=0).sum())(X)


class Percent(np.ndarray):
    def __float__(self):
        return 0.01 * float(self.view(np.ndarray))


def test_an_item_of_a_list_is_converted_by_its_own_method():
    def f(x):
        a, b = (np.array(t).view(Percent) for t in x[0])
        return np.asarray([a, b]) @ np.array((b, 1.0))

    check_gradient(f, X)
    with pytest.raises(UnsupportedError, match="arange"):
        fad.grad(lambda x: np.arange(np.array(x).view(Percent)).sum())(2.5)


def test_numpys_marker_for_an_omitted_argument():
    check_gradient(lambda x: np.nanvar(x, 1, None, None, 0, np._NoValue) @ np.sum(x, 0, keepdims=np._NoValue), X)


def test_a_new_instance_takes_traced_writes():
    def f(x):
        table, square = np.ma.masked_all(3), np.matrix(np.eye(2))
        table[:2] = x[0]
        square[0, 1] = x[1, 1]
        return table.mean() * (square * square).sum()

    check_gradient(f, X)


def test_a_write_that_an_alias_would_miss_is_refused():
    def f(x):
        base = DATA.copy() * DATA
        table = np.ma.array(DATA)
        table[0] = x[0]
        return np.sum(table * base)

    with pytest.raises(FadError):
        fad.grad(f)(X)
    assert DATA[0, 0] == 0.5


def test_vmap_and_second_derivatives():
    def f(x):
        return (np.ma.masked_less(DATA, 1) * x**3).sum()

    np.testing.assert_allclose(fad.vmap(f)(np.stack([X, 2 * X])), [f(X), f(2 * X)])
    np.testing.assert_allclose(fad.hvp(f, (X,), (np.ones((2, 2)),)), 6 * X * DATA * (DATA > 1))


def test_jit_follows_a_mask_and_a_class():
    class Scaled(np.ndarray):
        scale = 2.0

        def total(self):
            return self.scale * self.sum()

    data = np.ma.array(DATA, mask=False)

    def f(x):
        return (data * x).sum() + float(x.view(Scaled).total())

    compiled = fad.jit(f, backend="numpy")
    compiled(X)
    data[0, 0] = np.ma.masked
    assert compiled(X) == pytest.approx(f(X))
    Scaled.scale = 3.0
    assert compiled(X) == pytest.approx(f(X))


@pytest.mark.parametrize("kind", ["masked", "matrix", "centimetres"])
def test_an_argument_or_a_result_that_would_lose_its_meaning_is_refused(kind):
    with pytest.raises(UnsupportedError, match="would lose"):
        fad.grad(np.sum)(KINDS[kind](X))
    with pytest.raises(UnsupportedError, match="would lose"):
        fad.jit(lambda x: KINDS[kind](x))(X)
