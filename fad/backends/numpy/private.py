"""Primitives that exist only between the passes of this back end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fad.core.primitive import Primitive


class PrivatePrimitive(Primitive):
    """A primitive that is never traced, so it has no derivative and stays out of the table of primitives."""

    def __init__(
        self, name: str, impl: Callable[..., Any], abstract: Callable[..., Any], *, is_check: bool = False
    ) -> None:
        self.name, self.impl, self.abstract, self.recorded_as = name, impl, abstract, self
        self.effect = self.multiple = is_check
        self.batch = None
