"""How transforms start staging: for a whole trace, or for one function that has turned out to branch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from fad.core.context import control_session
from fad.core.errors import FadError
from fad.core.primitive import FAILURES
from fad.transforms.regions.blocks import Block
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.paths import Steps, is_deliberate
from fad.transforms.regions.session import Session, current_session

T = TypeVar("T")


def _driven(block: Block, steps: Steps[None] | Iterator[None], call: Callable[[], T]) -> T:
    for _ in steps:
        with block:
            block.leave_with(call())
    return block.result()


class _Session(Session):
    def entering(self, f: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            block = Block(None, frozenset())
            return _driven(block, iter(block), lambda: f(*args, **kwargs))

        return call if self.is_exploring else f


@contextlib.contextmanager
def _within(session: _Session) -> Iterator[None]:
    token = control_session.set(session)
    try:
        yield
        if session.obstacle is not None:
            raise session.obstacle
        session.check()
    finally:
        control_session.reset(token)


def staged(
    trace: Callable[[], T], *, explores: bool = False, is_compiled: bool = False, refusal: str | None = None
) -> tuple[T, bool]:
    """`trace()` with Python's loops staged, and whether any was. If that fails, it runs again with them unrolled.

    If it `explores`, branches outside loops are staged too. With a `refusal`, the reason, nothing is. If the
    program `is_compiled`, the caller must handle `Rerun`.
    """
    obstacle = None if refusal is None else Obstacle(refusal)
    if (outer := current_session()) is not None and outer.runs:
        return trace(), False
    for is_exploring in dict.fromkeys([explores, False]) if obstacle is None else ():
        session = _Session(is_exploring=is_exploring, has_fallback=is_compiled)
        session.is_compiled = is_compiled
        try:
            with _within(session):
                return trace(), session.has_staged
        except Obstacle as late:
            obstacle = late
        except Exception as error:
            is_final = not isinstance(error, FadError) and (isinstance(error, FAILURES) or is_deliberate(error))
            if not session.has_staged or is_final:
                raise
            obstacle = Obstacle.of(error)
    assert obstacle is not None
    with _within(_Session(is_exploring=False, has_fallback=is_compiled, refusal=obstacle.with_traceback(None))):
        return trace(), False


def explored(call: Callable[[], T], *, has_fallback: bool = False, is_tolerant: bool = False) -> T:
    """`call()` with all its branches and loops staged, which must hook what it calls. Raises any `Obstacle`.

    It `has_fallback` if the caller handles `Rerun`. If it `is_tolerant`, the call may have any side effect, and then
    has it once for each path.
    """
    outer = current_session()
    session = outer or _Session(is_exploring=True, has_fallback=has_fallback)
    before = session.is_exploring, session.is_tolerant, session.refusal
    session.is_exploring, session.refusal = True, None
    session.is_tolerant |= is_tolerant and not session.runs
    block = Block(None, frozenset())
    try:
        with contextlib.nullcontext() if outer else _within(session):  # type: ignore[arg-type]
            return _driven(block, block.merged_apart(session, block.trip), call)
    finally:
        session.is_exploring, session.is_tolerant, session.refusal = before
        session.obstacle = None
