"""The table of formulas. Each is a rule as `decomposes` takes it, listed by its primitive's name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fad.core.arrays import Array
from fad.core.primitive import Rule

FORMULAS: dict[str, list[Rule]] = {}

FLOAT, SIGNED, REAL = "fd", "ilq", "?bBhHiIlLqQefd"


def formula(names: str, characters: str | None = None) -> Callable[[Rule], Rule]:
    """Register a rule. With `characters`, it is only for operands that all have one dtype, which is among those."""

    def register(rule: Rule) -> Rule:
        def checked(*args: Array, **params: Any) -> Any:
            applies = characters is None or all(x.dtype == args[0].dtype and x.dtype.char in characters for x in args)
            return rule(*args, **params) if applies else NotImplemented

        for name in names.split():
            FORMULAS.setdefault(name, []).append(checked)
        return rule

    return register
