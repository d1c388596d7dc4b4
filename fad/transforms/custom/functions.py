"""`custom_jvp` and `custom_vjp`: a function with a derivative of the user's own. Either gives both modes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from typing_extensions import override

from fad.core.arrays import Array
from fad.core.context import current_trace, no_outer_writes_scope, staging_scope
from fad.core.errors import ArgumentError
from fad.core.interpreter import evaluate
from fad.core.ir import Program, Type, type_of
from fad.core.primitive import Flags, Params
from fad.core.staging import stage
from fad.core.tracing import Tracer, known_value, strip_ended
from fad.core.values import as_result, is_traced
from fad.primitives.control import HigherOrderPrimitive
from fad.transforms.control.callback import closure_error, record_or_call_back
from fad.transforms.control.rules import vmap_program
from fad.transforms.custom.rules import BatchedRule, Call, JvpRule, Pullback, Rule, VjpRule
from fad.transforms.wrapping import P, R, Wrapper

F = TypeVar("F", bound=Callable[..., Any])
Q = ParamSpec("Q")


class Custom(HigherOrderPrimitive):
    """A call of a function that has its own derivative `rule`.

    Under derivative traces alone the function is simply called. Under any other it has been recorded, as `inline`.
    """

    def run(self, *args: Array, rule: Any, inline: Program | None = None) -> list[Array]:
        return rule.call.plain(args) if inline is None else evaluate(inline, args)

    def types(self, *_: Type, rule: Rule, inline: Program) -> list[Type]:
        return inline.output_types

    @override
    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None], params: Params) -> tuple[Any, Any]:
        return params["rule"].forward(args, tangents)

    @override
    def record(self, args: Sequence[Array], needs_grad: Flags, params: Params) -> tuple[Any, Any]:
        return params["rule"].record(args, needs_grad)

    def vjp(
        self, g: Any, needs_grad: Flags, pullback: Pullback, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        return pullback(g)

    def batched(self, size: int, mapped: Flags, *args: Array, rule: Rule, inline: Program) -> Sequence[Any]:
        everywhere = (True,) * len(inline.outputs)
        program, _ = stage(
            lambda *xs: vmap_program(inline, size, mapped, xs, everywhere), list(map(type_of, args)), "vmap"
        )
        return self(*args, rule=BatchedRule(self, rule, size, mapped, program), inline=program)


_custom = Custom("custom")


def _is_nested_properly(x: Array) -> bool:
    """Whether each trace around a value is newer than the next, as it is unless a rule closed over a tracer."""
    while type(x) is Tracer and type(inner := strip_ended(x._inner)) is Tracer:
        if inner._owner.serial >= x._owner.serial:
            return False
        x = inner
    return True


class _CustomFunction(Wrapper, Generic[P, R]):
    _kind_of_rule: Callable[[Call], Rule]

    def __init__(self, fun: Callable[P, R], nondiff_argnums: int | Sequence[int] = ()) -> None:
        super().__init__(fun, functools.partial(type(self), nondiff_argnums=nondiff_argnums))
        self._nondiff = (nondiff_argnums,) if isinstance(nondiff_argnums, int) else tuple(nondiff_argnums)
        self._name = getattr(fun, "__name__", type(fun).__name__)
        self._rules: tuple[Callable[..., Any], ...] = ()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: _CustomFunction[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Callable[Q, R]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return super().__get__(instance, owner)

    @override
    def _state(self) -> dict[str, Any]:
        return {"_rules": self._rules}

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Rules take all arguments by position, defaults included."""
        f = inspect.unwrap(self, stop=lambda f: not isinstance(f, Wrapper))
        if inspect.isfunction(f):
            bound = inspect.signature(f).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {name: x for name, x in kwargs.items() if name in bound.kwargs}
        if kwargs:
            raise ArgumentError(f"the rule of {self._name} takes arguments by position, so pass them that way")
        return args

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if current_trace.get() is None and not is_traced((args, kwargs)):
            return self.__wrapped__(*args, **kwargs)
        if not self._rules:
            raise ArgumentError(f"{self._name} has no rule yet; give it one with defjvp or defvjp")
        call = Call(self, self._name, self._nondiff, self._positional(args, kwargs))
        given, rule = call.take_operands(), self._kind_of_rule(call)
        values = given.values
        if (
            staging_scope.get() is None
            and no_outer_writes_scope.get() is None
            and all(known_value(x) is not None for x in values)
        ):
            out = _custom(*values, rule=rule)
            if not all(map(_is_nested_properly, out)):
                raise closure_error(self._name)
            call.finish(is_constant=not is_traced(values))
        else:
            body = record_or_call_back(call.function, given, self._name)
            leading, program = call.expect(body)
            out = _custom(*leading, *values, rule=rule, inline=program)
            call.finish(is_constant=False)
        return call.result.filled(map(as_result, out))


class custom_jvp(_CustomFunction[P, R]):
    """A function whose derivative is the rule given to `defjvp`. The function itself need not be traceable.

    Arguments in `nondiff_argnums` have no tangent, and are passed to the rule ahead of `primals`.

    >>> @fad.custom_jvp
    ... def softplus(x):
    ...     return np.log1p(np.exp(x))
    >>> @softplus.defjvp
    ... def softplus_jvp(primals, tangents):
    ...     (x,), (dx,) = primals, tangents
    ...     return softplus(x), dx / (1 + np.exp(-x))
    >>> print(fad.grad(softplus)(0.0))
    0.5
    """

    _kind_of_rule = JvpRule

    def defjvp(self, jvp: F) -> F:
        """Set the rule: `jvp(primals, tangents)` returns `(result, its tangent)`, linear in `tangents`."""
        self._rules = (jvp,)
        return jvp


class custom_vjp(_CustomFunction[P, R]):
    """A function whose derivative is the pair of rules given to `defvjp`. None of them need be traceable.

    Arguments in `nondiff_argnums` have no cotangent, and are passed to `bwd` ahead of the residuals.

    >>> clip_gradient = fad.custom_vjp(lambda x: x)
    >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    >>> print(fad.grad(lambda x: 5 * clip_gradient(x))(2.0))
    1.0
    """

    _kind_of_rule = VjpRule

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns `(result, residuals)`, and `bwd(residuals, g)` a tuple of the arguments' cotangents."""
        self._rules = fwd, bwd
