"""The rule table. Each module here lists `ROWS`, and every row gets all the tests of `tests/test_table.py`."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass(frozen=True)
class Sample:
    """Random floats of a shape, between two bounds, perhaps passed through `then` (to make a matrix definite, say)."""

    shape: tuple
    low: float = -2.0
    high: float = 2.0
    then: Callable | None = None

    def draw(self, rng, dtype):
        x = rng.uniform(self.low, self.high, self.shape)
        if np.dtype(dtype).kind == "c":
            x = x + 1j * rng.uniform(0.1, 0.9, self.shape)
        return np.asarray(self.then(x) if self.then else x).astype(dtype)


def real(*shape):
    return Sample(shape)


def positive(*shape):
    return Sample(shape, 0.3, 2.5)


@dataclasses.dataclass(frozen=True)
class Row:
    """One operation. `args` holds a `Sample` for each array to differentiate, and fixed integer or boolean arrays,
    which are traced under jit and vmap. Anything static belongs inside `f`, which may return any pytree.
    """

    name: str  # NumPy's or SciPy's name, and after a comma which case this is: "linalg.norm, nuclear"
    f: Callable
    args: tuple
    complex: bool = False  # it is also tested with complex samples
    dynamic: bool = False  # a shape or a branch depends on the values, so the members of a batch must agree
    tolerance: float = 1.0  # widens the tolerances, for an ill-conditioned operation

    def draw(self, seed, dtype=np.float64):
        rng = np.random.default_rng(seed)
        return [a.draw(rng, dtype) if isinstance(a, Sample) else a for a in self.args]


def row(name, f, *args, **options):
    return Row(name, f, args, **options)


def all_rows():
    modules = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
    return [r for module in modules for r in module.ROWS]
