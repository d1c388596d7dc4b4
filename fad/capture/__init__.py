"""Reaching the calls that NumPy's protocols miss."""

from collections.abc import Callable
from typing import Any


def hooked(f: Callable[..., Any]) -> Callable[..., Any]:
    return f
