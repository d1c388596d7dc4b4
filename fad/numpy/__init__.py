"""All of NumPy's names, with functions that take traced values even where no call-site hook reaches.

There, write `import fad.numpy as np` in place of `import numpy as np`.

>>> import fad.numpy as fnp
>>> def area(x):
...     corners = fnp.zeros(2)
...     corners[:] = x, 3 * x
...     return fnp.sum([corners[0] * corners[1], x])
>>> print(fad.grad(area)(2.0))
13.0
"""

import sys as _sys

import numpy as _library

from fad.overrides.numpy.namespace import drop_in_module as _drop_in_module

__getattr__, __dir__ = _drop_in_module(_library)

# `fad.numpy.random` is NumPy's own module. It has no file, since an importer may bind a file's module in its place.
_sys.modules[f"{__name__}.random"] = _library.random
