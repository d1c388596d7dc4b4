"""The hooks of the staging version of hooked code: those of `fad.capture.runtime.hooks`, and more."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fad.capture.runtime import hooks
from fad.capture.source.rewriting import BINARY
from fad.capture.source.sourceless import Attributes
from fad.core.tracing import ARRAY, Tracer
from fad.transforms.regions import calls, comprehensions, sequences, subscripts
from fad.transforms.regions.blocks import Block, Frame, Names
from fad.transforms.regions.effects import has_fields, is_library_object
from fad.transforms.regions.loops import Facts, For, While, site_of_caller
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.ragged import Ragged
from fad.transforms.regions.stager import current_stager, speculating

globals().update({name: hook for name, hook in vars(hooks).items() if not name.startswith("_") and name != "hooks"})

resolve, frame, function = calls.resolve, Frame, Block
getitem, target, updating = subscripts.getitem, subscripts.target, subscripts.updating
fresh, each, collect = comprehensions.fresh, comprehensions.each, comprehensions.collect
consumes, of_generator, of_list = comprehensions.consumes, comprehensions.of_generator, comprehensions.of_list

_ONCE = (contextlib.nullcontext(),)


def branch(frame: Frame, names: Names, live: Names) -> Iterable[Any]:
    stager = current_stager()
    if stager is None or not (stager.runs or stager.is_exploring):
        return _ONCE
    block = Block(frame, names, live)
    return (block for _ in block)


def for_loop(items: Any, depth: int, frame: Frame, facts: tuple[Any, ...]) -> For:
    return For(items, depth, frame, Facts(*facts), site_of_caller())


def while_loop(frame: Frame, facts: tuple[Any, ...]) -> While:
    return While(frame, Facts(*facts), site_of_caller())


def resolve_lazily(f: Any) -> Callable[..., Any]:
    """`resolve` for a call in the header of a `for`."""
    return functools.partial(sequences.lazily, current_stager(), f, resolve(f))


def changing(x: Any) -> Any:
    """The hook on `x` in `x.name = value`."""
    if (stager := speculating()) is not None:
        if has_fields(x):
            stager.changing(x)
        elif not stager.tolerates() and not stager.is_fresh(x):
            raise Obstacle(f"it sets an attribute of {'an array' if isinstance(x, np.ndarray) else type(x).__name__}")
    return x


def deleting() -> None:
    if (stager := speculating()) is not None and not stager.tolerates():
        raise Obstacle("it deletes an item or an attribute")


def _to_update(x: Any) -> Any:
    """Check the left operand of an operator such as `+=`."""
    if (stager := speculating()) is not None and not stager.tolerates():
        if type(x) is np.ndarray:
            stager.watch(x)
        elif type(x) not in (Tracer, Ragged) and is_library_object(x):
            raise Obstacle(f"it updates a {type(x).__name__} in place")
    return x


def updating_attribute(x: Any, is_count: bool) -> Any:
    proxy = hooks.updating_attribute(x, is_count)
    return proxy if speculating() is None else Attributes(proxy, lambda x, name: _to_update(getattr(x, name)))


def identical(a: Any, b: Any) -> Any:
    stager = current_stager()
    if stager is not None and a is not b and isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        may_be = [x for x in (a, b) if type(x) is Tracer and x._kind is ARRAY and x._view is None]
        if (stager.loops and may_be) or any(map(stager.aliases.is_involved, may_be)):
            raise Obstacle("it asks whether two arrays are the same one")
    return hooks.identical(a, b)


def _in_place(operation: Callable[[Any, Any], Any], *, appends: bool) -> Callable[[Any, Any], Any]:
    def update(a: Any, b: Any) -> Any:
        stager = speculating() if appends and type(a) is list and type(b) in (list, tuple) else None
        if stager is not None and calls.append(stager, a, hooks.opening(b)):
            return a
        return operation(_to_update(a), b)

    return update


def _of_lists(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: fresh(operation(a, b)) if type(a) is list else operation(a, b)


for _name in BINARY.values():
    globals()[f"i{_name}"] = _in_place(vars(hooks)[f"i{_name}"], appends=_name == "add")
for _name in ("add", "mul"):
    globals()[_name] = _of_lists(vars(hooks)[_name])
