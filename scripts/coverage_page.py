"""Writes docs/reference/coverage.md from the table of overrides. Run it as `python -m scripts.coverage_page`."""

import pathlib
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from fad.array.methods import MISSING
from fad.core.overrides import OVERRIDES, has_override, load_overrides
from fad.core.tracing import Tracer
from fad.primitives.elementwise import UFUNCS

PAGE = pathlib.Path(__file__).parent.parent / "docs" / "reference" / "coverage.md"

# What differs between releases of NumPy 2 is stated here, so that each of them writes the same page.
ADDED = {"cumulative_prod", "cumulative_sum", "matvec", "minmax", "unstack", "vecmat"}
ADDED_AND_REFUSED = {"top_k"}
RETIRED = {"fix", "in1d", "row_stack", "trapz"}
RETIRED_METHODS = {"itemset", "newbyteorder", "ptp", "tostring"}

INTRODUCTION = """\
# NumPy coverage

What a traced array can be passed to. Everything listed works in forward and reverse mode, at any order, and under
`vmap` and `jit`. Integer and boolean results are traced and have no derivative. A result whose shape depends on values
(`nonzero`, `unique`, a mask) is [padded or guarded](../guide/control-flow.md) under `jit`, and may split the batch of
`vmap`. A keyword that cannot be honoured raises `UnsupportedError`.

`python -m scripts.coverage_page` writes this page from the code.
"""


def _is_covered(function: Any) -> bool:
    return has_override(function) or function in UFUNCS


def _functions(module: Any) -> dict[str, Any]:
    members = {name: getattr(module, name) for name in module.__all__ if name not in RETIRED}
    return {name: f for name, f in members.items() if callable(f) and not isinstance(f, type)}


def _covered(module: Any) -> set[str]:
    return {name for name, f in _functions(module).items() if _is_covered(f)}


def _refused() -> Iterable[str]:
    """The functions that NumPy hands to a tracer, and that have no override."""
    for prefix, module in (("", np), ("linalg.", np.linalg), ("fft.", np.fft)):
        for name, f in _functions(module).items():
            if isinstance(f, np.ufunc | type(np.sum)) and not _is_covered(f):
                yield prefix + name


def _section(title: str, names: Iterable[str], note: str = "") -> str:
    listed = textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 120)
    return "\n\n".join(filter(None, [f"## {title}", textwrap.fill(note, 120), listed])) + "\n"


def page() -> str:
    load_overrides()
    names = _covered(np) | ADDED
    ufuncs = {name for name in names if isinstance(getattr(np, name, None), np.ufunc)} | {"matvec", "vecmat"}
    methods = [name for name in vars(np.ufunc) if name[0] != "_" and getattr(np.ufunc, name) in OVERRIDES]
    attributes = {name for name in dir(np.ndarray) if name[0] != "_" and hasattr(Tracer, name)} - RETIRED_METHODS
    sections = [
        _section("Functions", names - ufuncs),
        _section("Ufuncs", ufuncs),
        _section("Methods of ufuncs", methods),
        _section("`numpy.linalg`", _covered(np.linalg)),
        _section("`numpy.fft`", _covered(np.fft)),
        _section("`numpy.lib.stride_tricks`", {"as_strided", "sliding_window_view"} & set(map(_name, OVERRIDES))),
        _section("`numpy.emath`", _covered(np.emath)),
        _section("Methods and attributes of arrays", attributes - MISSING),
        _section(
            "Not covered",
            {*_refused(), *ADDED_AND_REFUSED, *[f"ndarray.{name}" for name in attributes & MISSING]},
            "These raise `UnsupportedError` where a derivative would be lost. The functions work on traced integers.",
        ),
    ]
    return "\n".join([INTRODUCTION, *sections])


def _name(function: Any) -> str:
    return getattr(function, "__name__", "")


if __name__ == "__main__":
    PAGE.write_text(page())
