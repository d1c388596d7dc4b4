"""A `Primitive` is an operation that every trace, transform and back end knows by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fad.core.program import Type
from fad.core.tracing import bind
from fad.core.twins import load_optional

PRIMITIVES: dict[str, Primitive] = {}

FAILURES = (np.linalg.LinAlgError, IndexError, FloatingPointError, OverflowError)
"""What a primitive raises for some values and not for others, and the user's code may be waiting to catch."""


class Primitive:
    """`impl` computes on NumPy values and `abstract` on their types. Calling it traces, if an operand is traced."""

    elementwise = False
    multiple = False  # it returns a list
    effect = False  # it must run even if nothing reads its outputs

    def __init__(self, name: str, impl: Callable[..., Any], abstract: Callable[..., Any]) -> None:
        if name in PRIMITIVES:
            raise ValueError(f"there is already a primitive named {name}")
        self.name, self.impl, self.abstract = name, impl, abstract
        self.recorded_as: Primitive = self  # differs for the variants that overwrite an operand
        PRIMITIVES[name] = self

    def __call__(self, *args: Any, **params: Any) -> Any:
        return bind(self, args, params)

    def output_types(self, types: Sequence[Type], params: Mapping[str, Any]) -> list[Type]:
        result = self.abstract(*types, **params)
        return list(result) if self.multiple else [result]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> Primitive:
    if name not in PRIMITIVES:
        load_optional(everything=True)
    return PRIMITIVES[name]
