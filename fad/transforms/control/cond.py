"""`cond`: one of two branches, chosen by a traced value. The other does not run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.array.operands import converted
from fad.capture import hooked
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import ArgumentError
from fad.core.interpreter import evaluate
from fad.core.ir import Program, Type, type_of
from fad.core.primitive import Flags
from fad.core.staging import stage
from fad.core.tracing import Tracer, strip_constant
from fad.core.values import as_value
from fad.primitives.control import CondParams, cond_p
from fad.primitives.elementwise import as_dtype
from fad.primitives.rules import Unmapped, zeros
from fad.transforms.control import bodies
from fad.transforms.control.bodies import Body, Operands, adopts
from fad.transforms.control.long_ints import long_ints, with_floats
from fad.transforms.control.rules import (
    active_outputs,
    jvp_program,
    mapped_outputs,
    mark_unmapped,
    replace_unchosen,
    vjp_program,
    vmap_program,
    where_member,
)
from fad.transforms.masks import nonzero_mask


def _map_branches(predicate: Array, params: CondParams, f: Callable[..., Any], *operands: Any) -> Any:
    """A `cond` whose branches are `f(branch, *operands)`."""
    if_false, if_true = params.branches
    return cond(predicate, lambda *xs: f(if_true, *xs), lambda *xs: f(if_false, *xs), *operands)


class _CondRules:
    def run(self, args: Sequence[Array], params: CondParams) -> list[Array]:
        predicate, operands = params.split(args)
        return evaluate(params.branches[bool(predicate)], operands)

    def active(self, needs_grad: Flags, params: CondParams) -> Flags:
        return tuple(map(max, *[active_outputs(branch, needs_grad[1:]) for branch in params.branches]))

    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None], params: CondParams) -> tuple[Any, Any]:
        active = self.active(nonzero_mask(tangents), params)
        return _map_branches(
            args[0], params, lambda branch, xs, ts: jvp_program(branch, xs, ts, active), args[1:], tangents[1:]
        )

    def adds_to(self, params: CondParams) -> slice:
        return params.consts

    def record(self, args: Sequence[Array], needs_grad: Flags, params: CondParams) -> tuple[Any, Any]:
        out = cond_p.apply(args, params)
        return out, out

    def vjp(
        self,
        g: list[Array | None],
        needs_grad: Flags,
        out: Any,
        args: Sequence[Array],
        params: CondParams,
        totals: Sequence[Array | None],
    ) -> Sequence[Array | None]:
        def pull(
            branch: Program, xs: Sequence[Array], gs: Sequence[Array | None], totals: Sequence[Array | None]
        ) -> list[Array | None]:
            return vjp_program(branch, xs, needs_grad[1:], gs, totals)

        return [None, *_map_branches(args[0], params, pull, args[1:], g, totals)]

    def batch(
        self, size: int, flags: Flags, operands: Sequence[Array], params: CondParams
    ) -> Sequence[Array | Unmapped]:
        predicate, args = params.split(operands)
        mapped, branches = flags[1:], params.branches
        if not flags[0]:
            out = tuple(map(max, *[mapped_outputs(branch, size, mapped) for branch in branches]))
            results = _map_branches(
                predicate, params, lambda branch, xs: vmap_program(branch, size, mapped, xs, out), args
            )
            return mark_unmapped(results, out)
        # The predicate is mapped. Each branch runs on the whole batch, unless no member takes it.
        placeholders = [zeros(Type((size, *t.shape), t.dtype)) for t in branches[0].output_types]

        def for_members(branch: Program, chosen: Array) -> list[Array]:
            def run(chosen: Array, xs: Sequence[Array]) -> list[Array]:
                members = replace_unchosen(chosen, xs, mapped)
                return vmap_program(branch, size, mapped, members, (True,) * len(placeholders))

            return cond(np.any(chosen), run, lambda *_: placeholders, chosen, args) if size else placeholders

        pairs = zip(for_members(branches[1], predicate), for_members(branches[0], np.invert(predicate)), strict=True)
        return [where_member(predicate, a, b) for a, b in pairs]


cond_p.rules = _CondRules()


def as_predicate(x: ArrayLike, name: str) -> Array:
    """`x` as one boolean, or an `ArgumentError` that calls it `name`."""
    if x is None:
        raise ArgumentError(f"{name} is None; is a `return` missing?")
    x = as_value(x)
    if x.shape:
        raise ArgumentError(f"{name} must be one boolean, but is {type_of(x)}. Use np.any, np.all or np.where")
    return converted(x, np.bool_)


def _common_types(a: Body, b: Body) -> list[Type]:
    """The result types of a `cond` with these branches. A Python scalar takes the dtype of the other branch."""
    dummies: list[ArrayLike] = [0] * len(b.kinds)
    bodies.numbers_like(a.result, b.result.filled(dummies), "the result of cond's false branch")
    types = []
    for i, (s, t) in enumerate(zip(a.program.output_types, b.program.output_types, strict=True)):
        if s.shape != t.shape or not (s == t or adopts(s, a.kinds[i], t) or adopts(t, b.kinds[i], s)):
            raise ArgumentError(
                f"the branches of cond must return the same types, but result{bodies.path_of(a.result, i)} is {s} "
                f"if true and {t} if false. Broadcast or cast one of them"
            )
        types.append(t if adopts(s, a.kinds[i], t) else s)
    return types


def _returning(program: Program, types: list[Type]) -> Program:
    """The program, with its outputs cast to `types`."""

    def cast(*args: Array) -> list[Array]:
        return [as_dtype(x, t.dtype) for x, t in zip(evaluate(program, args), types, strict=True)]

    return program if program.output_types == types else stage(cast, program.input_types, "cond")[0]


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`, for a `pred` that has no single value when tracing.

    Both functions are traced and must return the same types; only the chosen one is computed.

    >>> fad.vmap(lambda x: fad.cond(x > 0, np.log, np.negative, x))(np.array([1.0, -2.0]))
    array([0., 2.])
    """
    for f in (true_fun, false_fun):
        bodies.check_callable(f, "cond")
    predicate, given = as_predicate(pred, "the predicate of cond"), Operands.of(operands)
    if type(known := strip_constant(predicate)) is Tracer:
        yes, no = (bodies.record_body(f, given, "cond") for f in (true_fun, false_fun))
    else:
        yes = no = bodies.record_body(true_fun if known else false_fun, given, "cond")
        # The other branch is traced only for its types. Its operations on plain arrays run now, and may fail.
        with contextlib.suppress(IndexError, ArithmeticError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            other = bodies.record_body(false_fun if known else true_fun, given, "cond")
            yes, no = (yes, other) if known else (other, no)
    if (left := long_ints(yes.result)) != (right := long_ints(no.result)):
        kept = {i for i, x in left.items() if right.get(i) == x}
        first, second = (lambda *xs, f=f: with_floats(hooked(f)(*xs), kept) for f in (true_fun, false_fun))
        return cond(pred, first, second, *operands)
    types = _common_types(yes, no)
    captured, (if_true, if_false) = bodies.sharing_captured(yes, no)
    branches = _returning(if_false, types), _returning(if_true, types)
    return yes.returned(cond_p.apply([predicate, *captured, *given.values], CondParams(branches)))
