"""`numpy.linalg`, for `import fad.numpy.linalg`."""

import numpy.linalg as _library

from fad.overrides.numpy.namespace import drop_in_module as _drop_in_module

__getattr__, __dir__ = _drop_in_module(_library)
