"""Seeing what compiled code does: its values as it runs, and how it was traced and compiled."""

from fad.transforms.control.debug import callback, print
from fad.transforms.jit.report import explain

__all__ = ["callback", "explain", "print"]


def __dir__() -> list[str]:
    return __all__
