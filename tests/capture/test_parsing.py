"""A number that is read back from its text is reported, and text that is only shown is not."""

import ast
import configparser
import csv
import functools
import io
import json
import logging
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fad
import fad.numpy as fnp
from fad.errors import EscapeError, SpecialPointWarning

SETTINGS = '{"rate": 0.25, "steps": 3}'


@functools.cache
def parse(text):
    return float(text)


def through_csv(x):
    stream = io.StringIO()
    csv.writer(stream).writerow([x, 2])
    return float(next(csv.reader(io.StringIO(stream.getvalue())))[0])


def through_settings(x):
    parser = configparser.ConfigParser()
    parser.read_string(f"[model]\nrate = {x}")
    return parser.getfloat("model", "rate")


ROUND_TRIPS = {
    "17g": lambda x: float(f"{x:.17g}"),
    "3f": lambda x: float(f"{x:.3f}"),
    "%r": lambda x: float("%r" % float(x)),  # noqa: UP031
    "%e": lambda x: float("%.12e" % x),  # noqa: UP031
    "negative": lambda x: -float(f"{-x:+012.8f}"),
    "thousands": lambda x: float(f"{1e4 * x:,.4f}".replace(",", "")),
    "percent": lambda x: float(f"{x:.6%}"[:-1]),
    "fortran": lambda x: float(f"{x:.9E}".replace("E", "D").replace("D", "e")),
    "whole": lambda x: json.loads(f"{x / x * 2:g}"),
    "strip": lambda x: float(str(x).strip()),
    "join": lambda x: sum(map(float, ",".join(str(y) for y in (x, 2 * x)).split(","))),
    "bytes": lambda x: float(f"{x:.9f}".encode()),
    "regex": lambda x: float(re.findall(r"[\d.]+", f"x = {x}")[0]),
    "json": lambda x: json.loads(json.dumps({"x": x, "y": [1.5, 2.5, 3.5]}))["x"] * 1.0,
    "float64": lambda x: np.float64(f"{x:.9f}"),
    "float32": lambda x: np.float32(f"{x:.9f}"),
    "array": lambda x: np.array([f"{x:.9f}", "2"], float)[0],
    "fad.numpy": lambda x: fnp.array([f"{x:.9f}"], float)[0],
    "full": lambda x: np.full(1, f"{x:.9f}", float)[0],
    "vectorize": lambda x: np.vectorize(float)([f"{x:.9f}"])[0],
    "cached": lambda x: parse(f"{x:.9f}"),
    "astype": lambda x: np.array([f"{x:.9f}"]).astype(float)[0],
    "loadtxt": lambda x: np.loadtxt(io.StringIO(f"{x:.9f} 2 3"))[0],
    "genfromtxt": lambda x: np.genfromtxt([f"{x:.9f} 2 3"])[0],
    "an array's text": lambda x: float(str(x * np.ones(2)).strip("[]").split()[0]),
    "array2string": lambda x: float(np.array2string(x * np.ones(1))[1:-1]),
    "read_csv": lambda x: pd.read_csv(io.StringIO(f"a,b\n{x},2")).to_numpy()[0, 0] * 1.0,
    "Decimal": lambda x: float(Decimal(str(x))),
    "Fraction": lambda x: float(Fraction(str(x))),
    "complex": lambda x: complex(f"{x:.9f}+1j").real,
    "eval": lambda x: eval(f"2 * {x}"),
    "literal_eval": lambda x: ast.literal_eval(f"[{x}]")[0],
    "csv": through_csv,
    "configparser": through_settings,
}


@pytest.mark.parametrize("name", ROUND_TRIPS)
@pytest.mark.parametrize("mode", [fad.grad, fad.jacfwd])
def test_a_round_trip_is_warned_of(name, mode):
    for x in 0.4, 2 / 3:
        with pytest.warns(SpecialPointWarning, match="read back"):
            mode(lambda x: x * ROUND_TRIPS[name](x))(x)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_a_compiled_round_trip_is_reported(name):
    with pytest.raises((EscapeError, SpecialPointWarning)):
        fad.jit(lambda x: x * ROUND_TRIPS[name](x))(0.4)


def test_a_round_trip_through_a_file(tmp_path):
    def f(x):
        (tmp_path / "state").write_text(f"{x:.12f} 1 2 3")
        return np.loadtxt(tmp_path / "state")[0]

    with pytest.warns(SpecialPointWarning, match="read back"):
        fad.grad(f)(2 / 3)


def test_a_repr_is_refused_even_if_the_error_is_caught():
    def f(x):
        try:
            return float(repr(x))
        except (TypeError, ValueError):
            return 0.0

    with pytest.raises(EscapeError, match="text"):
        fad.grad(f)(0.4)


TABLE = {"0.40": 3.0}
KEYS = {
    "item": lambda x: TABLE[f"{x:.2f}"],
    "get": lambda x: TABLE.get(f"{x:.2f}", 1.0),
    "in": lambda x: 2.0 if f"{x:.2f}" in TABLE else 1.0,
    "equal": lambda x: 2.0 if str(x) == "0.4" else 1.0,
    "startswith": lambda x: 2.0 if str(x).startswith("-") else 1.0,
}


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("transform", [fad.jit, lambda f: lambda x: fad.vmap(f)(np.full(2, x))])
def test_text_with_no_digits_is_reported_where_it_decides(name, transform):
    with pytest.raises(EscapeError) if name in ("item", "get") else pytest.warns(SpecialPointWarning):
        transform(lambda x: x * KEYS[name](x))(0.4)


@pytest.mark.parametrize("name", ["item", "get"])
def test_a_result_cached_under_text(name):
    with pytest.warns(SpecialPointWarning, match="cached"):
        fad.grad(lambda x: x * KEYS[name](x))(0.4)


@pytest.mark.parametrize("wrap", [lambda f: f, fad.jit])
def test_showing_a_value_is_quiet(wrap, tmp_path):
    np.savetxt(tmp_path / "data", [1.0, 2.0, 3.0])

    def f(x):
        scale = 2
        print(x, repr(x), f"{x:.3f}", "%g" % x, json.dumps({"x": x}), np.array([f"{x}"]))  # noqa: UP031
        logging.getLogger(__name__).warning("x = %.17g", x)
        factor = float("1.0") * json.loads(SETTINGS)["rate"] * np.loadtxt(tmp_path / "data").sum()
        return x * factor * eval("scale") + 0 * scale

    assert_allclose(wrap(fad.grad(f))(1.0), 3)


def test_numerals_are_forgotten_when_the_trace_ends():
    texts = []
    fad.grad(lambda x: texts.append(f"{x:.9f}") or x)(2 / 3)
    assert_allclose(fad.grad(lambda x: x * float(texts[0]))(1.0), 2 / 3)
