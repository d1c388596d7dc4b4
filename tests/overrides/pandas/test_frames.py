"""pandas keeps its own meaning on traced values: labels, alignment, skipped NaN and `ddof=1`."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats

import fad
from fad.errors import EscapeError, UnsupportedError
from tests.helpers.packages import check_gradient

X = np.array([0.7, -0.4, 1.3])
s = pd.Series([1.0, 2.5, -0.5, 4.0, 3.2], list("vwxyz"), name="s")
gaps = pd.Series([0.3, np.nan, 2.0, -1.0, 0.9], list("zyxwv"))
df = pd.DataFrame({"a": s, "b": gaps.fillna(0.1), "c": [1, 4, 2, 0, 3]})
holes = df.assign(b=gaps)
groups = pd.Series(list("pqpqp"), s.index)


def curved(x, table=s):
    return np.sin(table * x[0]) + x[1]


def with_new_columns(x):
    table = df.assign(name=groups, fit=x[0] * df.a)
    table["scaled"] = x[1] * df.b.to_numpy()
    table["level"] = x[2]
    table["fit"] += table.scaled * table["level"]
    table.loc[table.c > 2, "fit"] = x[2] ** 2
    return table[table.name == "p"][["a", "fit"]].to_numpy()


def in_place(x):
    total, r = np.zeros(5), s.copy()
    r *= x[0]
    r -= gaps.fillna(0) * x[1]
    before = r.copy()
    r["w"] = x[2]
    r[r > 2] = 2.0
    total[:] = r
    return total + before.to_numpy()


def one_by_one(x):
    table, r, total, model = df.copy(), pd.Series(0.0, list("abc")), np.zeros(5), np.ones(5) * x[0]
    for label, name, value in zip("vwx", "abc", x):
        table.loc[label, "a"] = table.loc[label, "new"] = r[name] = value**2
    r.iloc[0] += x[1]
    total += s
    model -= s
    return table.a.std() + table.new.mean() + r.std() + total.std() + model.std()


REDUCTIONS = ["sum", "prod", "mean", "median", "min", "max", "std", "var"]
CASES = [
    *[lambda x, n=n: getattr(curved(x, gaps), n)() for n in [*REDUCTIONS, "cumsum", "cumprod", "cummax", "cummin"]],
    *[lambda x, n=n: getattr(np, n)(curved(x, gaps)) for n in [*REDUCTIONS, "cumsum", "diff", "nanmean", "sort"]],
    *[lambda x, n=n, axis=axis: getattr(holes * x, n)(axis=axis) for n in ("sum", "std") for axis in (0, 1)],
    *[lambda x, n=n: getattr(curved(x, gaps).groupby(groups), n)() for n in ("sum", "mean", "var", "max")],
    lambda x: curved(x, gaps).sum(skipna=False) + x[0],
    lambda x: curved(x, gaps).cumsum(skipna=False),
    lambda x: curved(x, gaps).sum(min_count=5) + x[0],
    lambda x: curved(x).std(ddof=0) + curved(x).quantile(0.3),
    lambda x: curved(x) - gaps,
    lambda x: gaps / curved(x),
    lambda x: curved(x).iloc[1:] * curved(x, gaps).iloc[1:],
    lambda x: np.maximum(curved(x), gaps) + np.hypot(x[0], s).std() + np.arctan2(s, x[1]).var(),
    lambda x: np.arange(5.0) * curved(x) + np.ones(5) ** curved(x) - 2 ** curved(x) + abs(-curved(x)),
    lambda x: curved(x).add(gaps, fill_value=0) + s.mul(x[0]) + s.rsub(np.arange(5) * x[1]),
    lambda x: curved(x)["w"] * curved(x).iloc[-1] + curved(x).loc["x":].sum() + curved(x)[["z", "v"]].iloc[0],
    lambda x: curved(x)[curved(x) > 0],
    lambda x: curved(x)[(curved(x) > 0) & (s > 1)].sum() + (curved(x) > 0).mean() + (curved(x) > 0).any(),
    lambda x: np.where(curved(x).abs() < 0.5, curved(x) ** 2, curved(x)),
    lambda x: curved(x).where(s > 2, x[2]) + curved(x).mask(curved(x) < 0, s),
    lambda x: s.where(s > 2, x[2]) + s.clip(upper=x[2]) + gaps.fillna(x[0]),
    lambda x: np.clip(curved(x), -0.5, 0.3).std() + np.clip(s, x[1], x[2]).std(),
    lambda x: curved(x).diff() + curved(x).shift(-1) + curved(x).pct_change(),
    lambda x: curved(x, gaps).dropna().sort_index() * curved(x, gaps).count(),
    lambda x: curved(x, gaps).ffill() + curved(x, gaps).fillna(x[2]),
    lambda x: curved(x, gaps).sort_values(ascending=False),
    lambda x: curved(x).reindex(["z", "q", "v"]).reset_index(drop=True),
    lambda x: pd.concat([curved(x), gaps]).to_numpy() + curved(x).values.std(),
    lambda x: pd.concat([curved(x), gaps], axis=1).mean(axis=1),
    lambda x: curved(x).apply(math.exp) + curved(x).map(lambda u: u * x[2]) + curved(x).round(1),
    lambda x: s.apply(lambda u: math.exp(u * x[0])).std() + groups.map({"p": x[0], "q": x[1]}).var(),
    lambda x: sum(curved(x)) + curved(x).tolist()[1] + max(curved(x)) + curved(x).astype(float).sum(),
    lambda x: np.linalg.norm(curved(x)) + np.dot(s, curved(x)) + np.average(s, weights=curved(x) ** 2),
    lambda x: np.column_stack([curved(x), s]) + np.array([curved(x), s]).T + np.asarray(curved(x))[:, None],
    lambda x: curved(x) @ gaps.fillna(0) + curved(x).dot(curved(x)) + np.arange(5.0) @ curved(x),
    lambda x: np.ones((2, 5)).dot(curved(x)) + np.eye(5)[:2] @ curved(x),
    lambda x: scipy.special.expit(curved(x)).std() + scipy.stats.norm.logpdf(s, curved(x), x[2]).std(),
    lambda x: (df @ x).std() + df.dot(x)["w"] + (x @ df.T).var() + np.matmul(df, x).std(),
    lambda x: df.T @ curved(x, gaps.fillna(1)),
    lambda x: df @ np.outer(x, x),
    lambda x: df.mul(curved(x), axis=0) + df.mul(x) + df.sub(x[0]),
    lambda x: (df - (df * x).mean()) / (df * x).std(),
    lambda x: np.exp(df * x[0]).cumsum() - df + (df * x).values,
    lambda x: np.sum((df * x) ** 2).sum() + (df * x).iloc[1, 2] + (df * x).loc["w"].std(),
    lambda x: pd.Series(x, ["c", "a", "b"]) * df,
    lambda x: pd.Series({"a": x[0], "b": 2.0}).std() + pd.Series([x[0], x[1], 1]).std(),
    lambda x: pd.DataFrame({"u": x, "v": x**2, "w": [1, 2, 3]}).std(),
    lambda x: pd.DataFrame(np.outer(x, x), index=[5, 6, 7], columns=list("abc")).loc[6],
    lambda x: df.assign(r=curved(x)).groupby(groups)["r"].transform("mean"),
    lambda x: sum(row.r * row.c for row in df.assign(r=curved(x)).itertuples()),
    lambda x: curved(x, gaps).rolling(2).mean().fillna(0) + curved(x).rolling(3).std() + curved(x).corr(s),
    lambda x: (holes * x).rolling(3, min_periods=2).sum(),
    lambda x: (df * x).T @ df + (df * x).transpose().dot(df * x),
    lambda x: pd.DataFrame([{"k": k, "y": u * k} for k, u in enumerate(x)]).y.std(),
    with_new_columns,
    in_place,
    one_by_one,
    lambda x: np.std(a=curved(x, gaps)) + np.clip(curved(x, gaps), a_min=x[1], a_max=None).std(),
]


def values(f):
    return lambda x: np.asarray(f(x), dtype=float)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", CASES)
def test_value_and_derivative_are_those_of_pandas(f):
    plain, v, h = values(f), np.array([0.3, 1.0, -0.6]), 1e-6
    slope = (plain(X + h * v) - plain(X - h * v)) / (2 * h)
    value, tangent = fad.jvp(f, (X,), (v,))
    known = np.isfinite(slope)
    np.testing.assert_allclose(value, plain(X), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(np.asarray(tangent)[known], np.asarray(slope)[known], rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(fad.jit(f, backend="numpy")(X), plain(X), rtol=1e-12, atol=1e-14)
    gradient = fad.grad(lambda x: np.nansum(values(f)(x)))(X)
    np.testing.assert_allclose(gradient @ v, np.nansum(slope), rtol=1e-6, atol=1e-7)


def test_under_vmap():
    f = lambda x: (curved(x) - gaps).std() + np.mean(np.where(curved(x) > 0, s, df @ x))
    points = np.array([X, -X, 2 * X])
    np.testing.assert_allclose(fad.vmap(f)(points), [f(x) for x in points])


def test_an_argument_that_is_a_series_stays_one(run):
    value, gradient = run(fad.value_and_grad(lambda p: p.var() + p["w"]))(s)
    assert value == pytest.approx(s.var() + 2.5)
    np.testing.assert_allclose(gradient, (s - s.mean()) / 2 + (s.index == "w"))


def test_a_series_is_returned_as_an_array(run):
    aux = run(fad.grad(lambda x: (x, s * x), has_aux=True))(2.0)[1]
    assert type(aux) is np.ndarray and aux.tolist() == list(2 * s)


def test_fads_own_functions_see_the_traced_values(run):
    f = lambda x: np.sum(fad.stop_gradient(s * x) * x) + np.sum(fad.jit(np.square, backend="numpy")(s * x))
    with pytest.warns(fad.errors.FadWarning, match="as its array"):
        assert run(fad.grad(f))(2.0) == pytest.approx(2 * s.sum() + 4 * (s**2).sum())


@pytest.mark.parametrize(
    "call",
    [
        lambda f, column: fad.checkpoint(f)(column),
        lambda f, column: fad.cond(True, f, f, column),
        lambda f, column: fad.vmap(lambda _, column: f(column), (0, None))(np.ones(1), column)[0],
    ],
)
def test_a_column_that_loses_its_labels_is_reported(call):
    with pytest.warns(fad.errors.FadWarning, match="to_numpy"):
        assert fad.grad(lambda x: call(np.sum, s * x))(2.0) == pytest.approx(s.sum())


def test_a_column_that_is_left_in_the_callers_frame_acts_as_its_values():
    table = df.copy()

    def loss(x):
        table["fit"] = x * table.a
        return table.fit.sum()

    assert [fad.grad(loss)(x) for x in (2.0, 3.0)] == pytest.approx([s.sum()] * 2)
    np.testing.assert_array_equal(table.to_numpy(float)[:, -1], 3 * s)
    assert table.fit.rolling(5).mean().iloc[-1] == pytest.approx(3 * s.mean()) and "7.5" in repr(table)


def test_jit_of_a_function_that_writes_a_column_of_the_callers_frame():
    table = df.copy()

    def loss(x):
        table["fit"] = x * table.a
        return table.fit.sum()

    compiled = fad.jit(loss, backend="numpy")
    with pytest.warns(fad.errors.FadWarning, match="on every call"):
        assert [compiled(x) for x in (1.0, 2.0, 3.0)] == pytest.approx(s.sum() * np.arange(1, 4))


@pytest.mark.parametrize("f", [lambda r: r.ewm(2).std().sum(), lambda r: r.skew(), lambda r: r.interpolate().sum()])
def test_the_rest_is_refused(f):
    with pytest.raises((EscapeError, UnsupportedError), match="to_numpy"):
        fad.grad(lambda x: f(curved(x)))(X)


NULLABLE_CASES = [
    lambda x, n: n * x[0],
    lambda x, n: x[0] / n,
    lambda x, n: n - np.arange(5) * x[1],
    lambda x, n: n + curved(x),
    lambda x, n: curved(x) * n,
    lambda x, n: df.assign(n=n).mul(x[0]).n,
]


@pytest.mark.parametrize("dtype", ["Float64", "Int64"])
@pytest.mark.parametrize("case", NULLABLE_CASES)
def test_nullable_columns(case, dtype):
    whole = df.c.astype(dtype) + 1
    fad.testing.check_grads(lambda x: case(x, whole).std(), (X,), order=1)
    f = lambda x: case(x, whole.mask(s > 3.5)).std()
    with pytest.warns(fad.errors.FadWarning, match="pd.NA counts as NaN"):
        fad.testing.check_grads(f, (X,), order=1)


def test_a_result_that_is_a_plain_series():
    fad.testing.check_grads(curved, (X,))  # its finite differences get one
    np.testing.assert_array_equal(fad.jacobian(lambda x: s)(X), np.zeros((5, 3)))


def with_matrices(x):
    table = df.astype(float)
    table["a"] = (x[0] * df.b).to_numpy()[:, None]
    table[["b", "d"]] = np.sin(x[1] * df[["a", "c"]].to_numpy())
    table[:] = np.fliplr(table.values)
    return table.values


@pytest.mark.parametrize(
    "f",
    [
        lambda x: curved(x, holes).ewm(halflife=1.5, min_periods=2).mean().fillna(7.0),
        lambda x: curved(x).shift().ewm(span=3, adjust=False).mean().dropna(),
        lambda x: curved(x, gaps).ewm(alpha=1).mean() + curved(x, gaps).expanding().mean(),
        lambda x: curved(x, df).cov(ddof=0) + curved(x, df).corr(),
        lambda x: curved(x, holes).cov() + curved(x, holes).corr(),
        lambda x: x[0] * curved(x).sort_values().searchsorted([0.0, 0.5]),
        with_matrices,
    ],
)
def test_what_time_series_packages_use(f):
    check_gradient(lambda x: np.sum(np.sin(np.cumsum(np.asarray(f(x))))), X)
