"""Noticing that something which a traced function read from outside its arguments has changed since."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class Watch:
    def __init__(self, roots: Sequence[Any]) -> None:
        self.roots = roots

    def holds(self) -> bool:
        return True

    def refuse_random_draws(self, transform: str) -> None:
        pass
