"""The rule table leaves nothing out, and the generated pages say what the code does."""

import operator
import pathlib

import numpy as np

import fad
from fad.core.overrides import has_override
from fad.core.primitive import PRIMITIVES
from fad.primitives.elementwise import UFUNCS
from fad.primitives.linalg import compiled
from scripts import api_page, coverage_page
from tests.helpers.rows import ROWS, with_derivatives

FUNCTIONS = pathlib.Path(__file__).with_name("numpy_functions.txt").read_text().split()
INSTALLED = [name for name in FUNCTIONS if name not in coverage_page.ADDED or hasattr(np, name)]
PACKAGES_PRIMITIVES = frozenset(PRIMITIVES)  # before tests define their own


def test_every_listed_function_has_an_override():
    functions = {name: operator.attrgetter(name)(np) for name in INSTALLED}
    assert [name for name, f in functions.items() if not has_override(f) and f not in UFUNCS] == []


def test_every_listed_function_has_a_row():
    assert sorted(set(INSTALLED) - {row.name.split(",")[0] for row in ROWS}) == []


def test_every_primitive_is_run_by_a_row(monkeypatch):
    unused = set(PACKAGES_PRIMITIVES) - {"tied"}  # only pickled programs hold it
    unused -= {primitive.name for primitive in (*compiled.NEVER_RAISE, compiled.confirmed)}  # only back ends run them
    # A row is a pure function that finite differences can check. These have tests of their own.
    unused -= {"replayed", "load_state", "store_state", "debug_callback", "split_tickets"}
    unused -= {f"{name}_draw" for name in ("gamma", "beta", "student", "fixed", "fixed_normal")}
    unused -= {"gamma_slope", "student_slope", "beta_slope_by_a", "beta_slope_by_b"}

    def recording(name, impl):
        return lambda *args, **params: unused.discard(name) or impl(*args, **params)

    for name, primitive in PRIMITIVES.items():
        monkeypatch.setattr(primitive, "impl", recording(name, primitive.impl))
        if hasattr(primitive, "in_place"):  # on plain arrays that variant comes to a call of `store`
            monkeypatch.setattr(primitive, "store", recording(primitive.in_place.name, primitive.store))
    for row in ROWS:
        args = row.draw(0, complex if row.complex else float)
        with_derivatives(row)(*args)
        fad.make_program(row.f)(*row.draw(0))(*row.draw(0))
    assert not unused, " ".join(sorted(unused))


def test_the_coverage_page_is_up_to_date():
    assert coverage_page.PAGE.read_text() == coverage_page.page(), "run `python -m scripts.coverage_page`"


def test_the_api_reference_is_up_to_date():
    assert api_page.PAGE.read_text(encoding="utf-8") == api_page.page(), "run `python -m scripts.api_page`"
