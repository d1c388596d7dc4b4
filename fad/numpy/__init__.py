"""NumPy's functions, written in primitives, a family to a file. Importing a family enters its twins in the table.

`import fad.numpy as np` stands in for `import numpy as np` where the calls that NumPy's protocols miss cannot be
hooked. It has all of NumPy's names.

>>> import fad
>>> import fad.numpy as fnp
>>> def area(x):
...     corners = fnp.zeros(2)
...     corners[:] = x, 3 * x
...     return fnp.sum([corners[0] * corners[1], x])
>>> print(fad.grad(area)(2.0))
13.0
"""

import sys as _sys
import typing as _typing

import numpy as _numpy

from fad.numpy import (  # noqa: F401
    applying,
    calculus,
    constructors,
    contraction,
    convolution,
    creation,
    cumulative,
    diagonals,
    fourier,
    grids,
    histograms,
    in_place,
    indexing,
    joining,
    methods,
    namespace,
    nan_reductions,
    norms,
    padding,
    parts,
    pointwise,
    polynomials,
    products,
    quantiles,
    reductions,
    selection,
    series,
    sets,
    shapes,
    sorting,
    statistics,
    strided,
    ufunc_reductions,
    ufuncs,
)


def __getattr__(name: str) -> _typing.Any:
    return namespace.forwarded(_numpy, name)


def __dir__() -> list[str]:
    return dir(_numpy)


# Importing a file binds its name here, where it must not hide NumPy's function or module of that name.
for _name in globals().keys() & set(_numpy.__all__):
    del globals()[_name]
for _name in ("fft", "linalg", "random"):
    _sys.modules.setdefault(f"{__name__}.{_name}", __getattr__(_name))
