"""`scipy.linalg` for traced values.

The `overwrite_*` keywords only give leave to overwrite, which is never taken.
"""

from fad.scipy import drop_ins
from fad.scipy.linalg import banded, decompositions, functions, structured, systems  # noqa: F401

drop_ins(__name__)
