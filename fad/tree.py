"""Pytrees: nested tuples, lists, dicts, namedtuples and dataclasses of arrays."""

from fad.core.tree import flatten, leaves, register, unflatten
from fad.transforms.pytrees import map, ravel

__all__ = ["flatten", "leaves", "map", "ravel", "register", "unflatten"]


def __dir__() -> list[str]:
    return __all__
