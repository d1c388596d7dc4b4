"""Every public name and signature is kept for good. This pins them; add to it, and change nothing in it."""

import inspect
import pathlib
import subprocess
import sys

import fad

PINNED = pathlib.Path(__file__).with_name("public_names.txt")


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


def test_importing_loads_no_optional_library():
    script = "import sys, fad\nfor n in fad.__all__: getattr(fad, n)\nprint(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "fad.solvers" in loaded
    assert not {"scipy", "llvmlite", "wgpu", "dask", "pandas"} & set(loaded)
