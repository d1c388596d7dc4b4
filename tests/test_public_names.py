"""Every public name and signature is kept for good. This pins them; add to it, and change nothing in it."""

import importlib
import inspect
import pathlib
import pkgutil
import re
import subprocess
import sys

import pytest

import fad
from fad.core.overrides import load_overrides

PINNED = pathlib.Path(__file__).with_name("public_names.txt")
OWN = [
    "fad",
    *[f"fad.{name}" for name in ["distributed", "errors", "export", "nn", "optim", "solvers", "testing", "tree"]],
]
DROP_INS = [
    name
    for package in (fad.numpy, fad.scipy)
    for name in [package.__name__, *[m.name for m in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]]
]


def described(name, x):
    if inspect.ismodule(x):
        drop_in = x in (fad.numpy, fad.scipy)  # these have NumPy's and SciPy's names
        return (
            [name] if drop_in else [line for n in sorted(x.__all__) for line in described(f"{name}.{n}", getattr(x, n))]
        )
    if isinstance(x, type) and issubclass(x, BaseException):
        return [f"{name}: {', '.join(base.__name__ for base in x.__bases__)}"]
    signature = inspect.signature(x)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    methods = [n for n in vars(x) if not n.startswith("_")] if isinstance(x, type) else []
    line = f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"
    return [line, *(line for n in methods for line in described(f"{name}.{n}", getattr(x, n)))]


def test_names_and_signatures():
    assert described("fad", fad) == PINNED.read_text().splitlines()


@pytest.mark.parametrize("name", OWN)
def test_a_module_shows_its_public_names_and_no_others(name):
    paths = [re.match(r"[\w.]+", line)[0] for line in PINNED.read_text().splitlines()]
    pinned = {path.removeprefix(f"{name}.").partition(".")[0] for path in paths if path.startswith(f"{name}.")}
    assert dir(importlib.import_module(name)) == sorted(pinned)


@pytest.mark.parametrize("name", DROP_INS)
def test_a_drop_in_module_shows_only_names_of_its_library(name):
    library = importlib.import_module(name.removeprefix("fad."))
    shown = set(dir(importlib.import_module(name)))
    assert shown
    assert sorted(shown - {*dir(library), *library.__all__}) == []


@pytest.mark.parametrize("name", DROP_INS)
def test_a_drop_in_module_has_no_internal_module_as_an_attribute(name):
    """Python makes each imported submodule an attribute of its package, whatever `dir` shows."""
    module, library = importlib.import_module(name), importlib.import_module(name.removeprefix("fad."))
    load_overrides()
    held = [n for n, x in vars(module).items() if inspect.ismodule(x) and not n.startswith("_")]
    files = [m.name for m in pkgutil.iter_modules(getattr(module, "__path__", []))]
    held = [
        n for n in held if vars(module)[n].__spec__.origin
    ]  # an old pickle imports moved modules, which have no file
    assert [n for n in [*held, *files] if not inspect.ismodule(getattr(library, n, None))] == []


def test_importing_loads_no_optional_library():
    script = "import sys, fad\nfor n in fad.__all__: getattr(fad, n)\nprint(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "fad.solvers" in loaded
    assert not {"scipy", "llvmlite", "wgpu", "dask", "pandas", "onnx"} & set(loaded)
