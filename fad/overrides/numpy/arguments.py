"""The types of arguments that many of NumPy's functions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

Axes = int | tuple[int, ...] | None
"""One axis, several, or `None` for all."""

ShapeLike = int | Sequence[int]
"""A shape, or the length of a vector."""

Order = Literal["K", "A", "C", "F"] | None
"""A memory order. NumPy also takes these letters in lower case."""

Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
