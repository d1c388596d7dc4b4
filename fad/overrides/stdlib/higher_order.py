"""Library functions that call a function of the user's, which would otherwise run without hooks.

Such a function may close over a tracer, so plain arguments do not show that its results will be plain.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

from fad.capture.runtime.callees import resolve
from fad.core.overrides import intercepts


def with_callback(f: Any, position: int) -> Callable[..., Any]:
    """Wrap `f` so that its positional argument at `position`, a function, is hooked."""

    def call(*args: Any, **options: Any) -> Any:
        return f(*[resolve(x) if i == position else x for i, x in enumerate(args)], **options)

    return call


def with_key(f: Any) -> Callable[..., Any]:
    """Wrap `f` so that its `key=` function is hooked."""

    def call(*args: Any, **options: Any) -> Any:
        return f(*args, **(options | {"key": resolve(options["key"])} if "key" in options else options))

    return call


@intercepts(dataclasses.replace)
def _replace(x: Any, /, **changes: Any) -> Any:
    fields = dataclasses.fields(x)
    return resolve(type(x))(**{field.name: getattr(x, field.name) for field in fields if field.init} | changes)


for _sort in (sorted, list.sort):
    intercepts(_sort)(with_key(_sort))
for _original, _position in {
    map: 0,
    filter: 0,
    functools.reduce: 0,
    itertools.starmap: 0,
    itertools.accumulate: 1,
}.items():
    intercepts(_original)(with_callback(_original, _position))
