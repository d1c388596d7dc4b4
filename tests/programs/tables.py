"""Programs whose data are in pandas, and that go on using pandas on what they compute from the parameters."""

import numpy as np
import pandas as pd
from scipy import special, stats

from tests.programs.idioms import at

rng = np.random.default_rng(12)

df = pd.DataFrame({"dose": rng.random(9), "age": rng.normal(size=9), "y": rng.normal(size=9)}, index=range(10, 19))
df["site"] = list("abcabcaab")
df["cured"] = df.y > 0
GAPPY = df.y.where(df.age < 0.9)
RETURNS = pd.DataFrame(0.1 * rng.normal(size=(8, 3)), pd.date_range("2020", periods=8), ["bonds", "gold", "stocks"])


@at(0.5, -0.2, 0.1)
def least_squares_on_columns(x):
    model = x[0] * df.dose + x[1] * df["age"] + x[2]
    return np.mean((df.y - model) ** 2)


@at(0.5, -0.2)
def logistic_on_a_frame(x):
    p = special.expit(df[["dose", "age"]] @ x)
    return -(df.cured * np.log(p) + (1 - df.cured) * np.log(1 - p)).sum()


@at(0.3, 0.2, 0.5)
def sharpe_ratio(x):
    portfolio = (RETURNS * x).sum(axis=1)
    return portfolio.mean() / portfolio.std() + x @ RETURNS.cov() @ x


@at(0.3, 0.2, 0.5)
def drawdown(x):
    wealth = (1 + RETURNS.dot(x)).cumprod()
    return (wealth / wealth.cummax() - 1).min() + wealth.iloc[-1] + wealth.pct_change().var()


@at(0.7, 0.2)
def missing_outcomes(x):
    residual = GAPPY - x[0] * df.dose - x[1]
    return (residual**2).sum() + np.mean(residual.abs()) + residual.dropna().values[0]


@at(0.7, 0.4)
def lagged_regression(x):
    error = df.y - x[0] * df.y.shift(1) - x[1] * df.dose.iloc[2:]
    return np.sum(error**2) / error.count()


@at(0.7, 0.4)
def new_columns(x):
    table = df.copy()
    table["fit"] = x[0] * np.exp(-x[1] * table["dose"])
    table["residual"] = table["y"] - table["fit"]
    return (table["residual"] ** 2).mean()


@at(0.2, -0.1, 0.4, 0.8)
def site_effects(x):
    effect = dict(zip("abc", x))
    total = 0.0
    for site, rows in df.groupby("site"):
        total += stats.norm.logpdf(rows.y, loc=effect[site] + 0.1 * rows.age, scale=x[3]).sum()
    return total


@at(0.2, -0.1, 0.4)
def mapped_effects(x):
    residual = df.y - df.site.map(dict(zip("abc", x)))
    return residual.pow(2).groupby(df.site).mean().sum()


@at(0.5, 1.2)
def row_by_row(x):
    by_tuple = sum((row.y - x[0] * row.dose) ** 2 for row in df.itertuples())
    return by_tuple + sum(np.exp(-x[1] * row["dose"]) for _, row in df.iterrows())


@at(0.5, 1.2)
def applied_to_rows(x):
    response = df.apply(lambda row: x[0] * row.dose / (x[1] + row.dose), axis=1)
    return (response - df.y.apply(lambda y: y * x[0])).abs().sum()


@at(0.5, 1.2)
def named_parameters(x):
    beta = pd.Series(x, index=["age", "dose"])
    score = df[["dose", "age"]].mul(beta).sum(axis=1)
    return score[df.cured].mean() - score.loc[12] * beta["age"]


@at(0.5, 1.2)
def smoothed_signal(x):
    signal = np.sin(x[0] * df.age) * x[1]
    return signal.rolling(3).mean().dropna().sum() + signal.diff().fillna(0).clip(lower=-0.1).sum() + signal.median()
