"""Taylor mode through loops and branches: the same control flow, with a jet beside each value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fad.core.arrays import Array
from fad.core.interpreter import evaluate
from fad.core.ir import Program
from fad.core.primitive import Flags
from fad.primitives.control import ScanParams, WhileParams
from fad.transforms.control.cond import cond
from fad.transforms.control.rules import active_in_loop, active_outputs
from fad.transforms.control.scan import scan_like
from fad.transforms.control.while_loop import plain_while
from fad.transforms.masks import instantiate_all_zeros, nonzero_mask

Jet: TypeAlias = Sequence[Array | None] | None
"""The derivatives of a value from the first upwards. `None` is zero, in place of one derivative or of the whole jet."""

_Results = tuple[list[Array], list[Jet]]
_Push = Callable[[Program, Sequence[Array], Sequence[Jet]], _Results]


def _paired(values: Sequence[Array], jets: Sequence[Jet], active: Flags, order: int) -> list[tuple[Array, Jet]]:
    """Each value with a jet that is all arrays if it is `active`, so that all iterations or branches agree."""
    return [
        (x, instantiate_all_zeros(jet or [None] * order, [x] * order) if flag else None)
        for x, jet, flag in zip(values, jets, active, strict=True)
    ]


def _unpaired(pairs: Sequence[tuple[Array, Jet]]) -> tuple[list[Array], list[Jet]]:
    return [x for x, _ in pairs], [jet for _, jet in pairs]


def _scan(push: _Push, order: int, values: list[Array], jets: list[Jet], **given: Any) -> _Results:
    params = ScanParams(**given)
    body, start, n = params.body, params.n_consts, params.n_carry
    active_in, active = active_in_loop(body, nonzero_mask(jets), params.carry)
    consts = list(zip(values[:start], jets, strict=False))
    rest = slice(start, len(body.inputs))
    pairs = _paired(values[rest], jets[rest], active_in[rest], order)

    def step(carry: Any, x: Any) -> Any:
        out = _paired(*push(body, *_unpaired(consts + carry + x)), active, order)
        return out[:n], out[n:]

    final, ys = scan_like(step, pairs[:n], pairs[n:], params, values)
    return _unpaired(final + ys)


def _while(push: _Push, order: int, values: list[Array], jets: list[Jet], **given: Any) -> _Results:
    params = WhileParams(**given)
    (test, body), carry = params.programs, params.carry
    _, active = active_in_loop(body, nonzero_mask(jets), carry)
    consts = list(zip(values[params.consts], jets, strict=False))
    final = plain_while(
        lambda carry: evaluate(test, _unpaired(consts + carry)[0])[0],
        lambda carry: _paired(*push(body, *_unpaired(consts + carry)), active, order),
        _paired(values[carry], jets[carry], active, order),
    )
    return _unpaired(final)


def _cond(push: _Push, order: int, values: list[Array], jets: list[Jet], *, branches: Sequence[Program]) -> _Results:
    active = tuple(map(max, *[active_outputs(branch, nonzero_mask(jets[1:])) for branch in branches]))

    def taking(branch: Program) -> Callable[[], Any]:
        return lambda: _paired(*push(branch, values[1:], jets[1:]), active, order)

    return _unpaired(cond(values[0], taking(branches[1]), taking(branches[0])))


def _checkpoint(push: _Push, order: int, values: list[Array], jets: list[Jet], *, inline: Program) -> _Results:
    return push(inline, values, jets)


RULES: dict[str, Callable[..., _Results]] = {"scan": _scan, "while": _while, "cond": _cond, "checkpoint": _checkpoint}
