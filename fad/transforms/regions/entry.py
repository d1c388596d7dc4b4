"""How transforms start staging: for a whole trace, or for one function that has turned out to branch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from fad.core.context import active_stager
from fad.core.errors import FadError
from fad.core.primitive import FAILURES
from fad.transforms.regions.blocks import Block
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.paths import Steps, is_deliberate
from fad.transforms.regions.stager import Stager, current_stager

T = TypeVar("T")


def _driven(block: Block, steps: Steps[None] | Iterator[None], call: Callable[[], T]) -> T:
    for _ in steps:
        with block:
            block.leave_with(call())
    return block.result()


class _Stager(Stager):
    def entering(self, f: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            block = Block(None, frozenset())
            return _driven(block, iter(block), lambda: f(*args, **kwargs))

        return call if self.is_exploring else f


@contextlib.contextmanager
def _within(stager: _Stager) -> Iterator[None]:
    token = active_stager.set(stager)
    try:
        yield
        if stager.obstacle is not None:
            raise stager.obstacle
        stager.check()
    finally:
        active_stager.reset(token)


def staged(
    trace: Callable[[], T], *, explores: bool = False, is_compiled: bool = False, refusal: str | None = None
) -> tuple[T, bool]:
    """`trace()` with Python's loops staged, and whether any was. If that fails, it runs again with them unrolled.

    If it `explores`, branches outside loops are staged too. With a `refusal`, the reason, nothing is. If the
    program `is_compiled`, the caller must handle `Rerun`.
    """
    obstacle = None if refusal is None else Obstacle(refusal)
    if (outer := current_stager()) is not None and outer.runs:
        return trace(), False
    for is_exploring in dict.fromkeys([explores, False]) if obstacle is None else ():
        stager = _Stager(is_exploring=is_exploring, has_fallback=is_compiled)
        stager.is_compiled = is_compiled
        try:
            with _within(stager):
                return trace(), stager.has_staged
        except Obstacle as late:
            obstacle = late
        except Exception as error:
            is_final = not isinstance(error, FadError) and (isinstance(error, FAILURES) or is_deliberate(error))
            if not stager.has_staged or is_final:
                raise
            obstacle = Obstacle.of(error)
    assert obstacle is not None
    with _within(_Stager(is_exploring=False, has_fallback=is_compiled, refusal=obstacle.with_traceback(None))):
        return trace(), False


def explored(call: Callable[[], T], *, has_fallback: bool = False, is_tolerant: bool = False) -> T:
    """`call()` with all its branches and loops staged, which must hook what it calls. Raises any `Obstacle`.

    It `has_fallback` if the caller handles `Rerun`. If it `is_tolerant`, the call may have any side effect, and then
    has it once for each path.
    """
    outer = current_stager()
    stager = outer or _Stager(is_exploring=True, has_fallback=has_fallback)
    before = stager.is_exploring, stager.is_tolerant, stager.refusal
    stager.is_exploring, stager.refusal = True, None
    stager.is_tolerant |= is_tolerant and not stager.runs
    block = Block(None, frozenset())
    try:
        with contextlib.nullcontext() if outer else _within(stager):  # type: ignore[arg-type]
            return _driven(block, block.merged_apart(stager, block.trip), call)
    finally:
        stager.is_exploring, stager.is_tolerant, stager.refusal = before
        stager.obstacle = None
