"""The transforms that record a tape: `grad`, `vjp`, `linearize` and those built on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fad.capture import hooked
from fad.capture.analysis.purity import changes_no_array
from fad.core import tree
from fad.core.arrays import Array
from fad.core.errors import ArgumentError
from fad.core.ir import type_of
from fad.core.ownership import Snapshots
from fad.core.program import TracedProgram
from fad.core.tracing import Tracer, as_tracer, bind
from fad.core.values import as_result, is_inexact
from fad.primitives import elementwise
from fad.primitives.rules import zeros
from fad.transforms.arguments import (
    Chosen,
    Variables,
    on_copies,
    primal_tuple,
    results,
    split_aux,
    standing_for,
    to_user,
    variables,
)
from fad.transforms.autodiff.forward import jvp
from fad.transforms.autodiff.tape import LinearTape, Tape
from fad.transforms.special_points.watch import Watch
from fad.transforms.wrapping import P, result_of


class Recording:
    """One run of a hooked function on a tape, which can then be walked in either direction."""

    def __init__(self, f: Callable[..., Any], inputs: Variables, tape: Tape, has_aux: bool = False) -> None:
        self.inputs, self.tape = inputs, tape
        with tape, Watch(tape) as watch:
            out, aux = split_aux(f(*inputs.traced(watch.inputs(map(tape.new_input, inputs.values)))), has_aux)
            outputs = results(out, tape.name)
            values, self.variables = tape.split(watch.results(outputs.values))
        self.outputs = Variables(outputs.structure, outputs.leaves, outputs.positions, values)
        self.aux = (tree.map(to_user, aux),) if has_aux else ()

    def pull(self, cotangents: Sequence[Array | None], *, once: bool = False) -> list[Array | None]:
        """`pullback` on flat lists. With `once`, the tape is freed as it is walked."""
        return self.tape.backward(list(zip(self.variables, cotangents, strict=True)), once=once)

    def push(self, tangents: Sequence[Array | None]) -> list[Array | None]:
        """`pushforward` on flat lists."""
        return self.tape.forward(tangents, self.variables)

    def pullback(self, cotangent: Any) -> tuple[Any, ...]:
        """The cotangent of each argument, given that of the result."""
        return self.inputs.derivative(self.pull(self.outputs.matching(cotangent, "cotangent")))

    def pushforward(self, *tangents: Any) -> Any:
        """The tangent of the result, given that of each argument."""
        return self.outputs.derivative(self.push(self.inputs.matching(tangents, "tangents")))


class Derivative:
    """The linear function that `vjp`, `linearize` or `linear_transpose` returns."""

    def __init__(self, apply: Any) -> None:
        """`apply` is the `pullback` or the `pushforward` of a `Recording`."""
        self._apply = apply

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(*args, **kwargs)

    @property
    def program(self) -> TracedProgram:
        """The equations that were recorded, and that a call walks."""
        run: Recording = self._apply.__self__
        return run.tape.as_program(run.outputs.values, run.variables)


def scalar_result(outputs: Variables, transform: str) -> Array:
    """The one real number that a function returned. Raises `ArgumentError` if it returned anything else."""
    if outputs.structure.kind is not None:
        found = "None; is a `return` missing?" if outputs.structure.kind is type(None) else f"{outputs.structure}."
    elif not outputs.values:
        found = f"a {getattr(outputs.leaves[0], 'dtype', type(outputs.leaves[0]).__name__)}, which has no derivative."
    elif outputs.values[0].shape or outputs.values[0].dtype.kind == "c":
        found = f"{type_of(outputs.values[0])}."
    else:
        return outputs.values[0]
    raise ArgumentError(
        f"{transform} needs a function that returns one real number, but this one returned {found} Reduce the result, "
        "as with np.sum; use fad.jacobian or fad.vjp for several; or pass has_aux=True to return more beside it"
    )


def value_and_grad(
    f: Callable[P, Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[P, tuple[Any, Any]]:
    """Like `grad`, but the new function returns `(value, gradient)`, or `((value, aux), gradient)`.

    >>> value, slope = fad.value_and_grad(lambda x: x**3)(2.0)
    >>> print(value, slope)
    8.0 12.0
    """
    chosen = Chosen(argnums)

    @result_of(value_and_grad, f, argnums=argnums, has_aux=has_aux)
    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        partial, primals = chosen.bound(f, args, kwargs)
        snapshots = Snapshots(lambda: changes_no_array(f, (args, kwargs)))  # only `f` runs before the backward pass
        run = Recording(partial, variables(primals, "grad", snapshots), Tape("grad", snapshots), has_aux)
        value = as_result(scalar_result(run.outputs, "grad"))
        gradient = chosen.unpacked(run.inputs.derivative(run.pull([value.dtype.type(1)], once=True)))
        return ((value, *run.aux) if has_aux else value), gradient

    return value_and_gradient


def grad(f: Callable[P, Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Callable[P, Any]:
    """The gradient of a function that returns one real number, with respect to the arguments `argnums`.

    The gradient has its argument's structure, shape and floating dtype. With `has_aux`, `f` returns `(value, aux)`
    and the new function returns `(gradient, aux)`.

    >>> fad.grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    array([2., 4.])
    """
    both = value_and_grad(f, argnums, has_aux=has_aux).run  # type: ignore[attr-defined]

    @result_of(grad, f, argnums=argnums, has_aux=has_aux)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`f(*primals)`, and the function that takes a cotangent of it to a tuple of cotangents, one for each primal.

    >>> value, pullback = fad.vjp(lambda x: 3 * x, np.ones(2))
    >>> pullback(np.array([1.0, 2.0]))
    (array([3., 6.]),)

    Its `program` is the list of equations that it walks backward.

    >>> pullback.program
    program(a:f64[2]):
      b:f64[2] = multiply(3.0, a)
      return b
    """
    run = Recording(on_copies(f, primals), variables(primals, "vjp"), Tape("vjp"), has_aux)
    return run.outputs.value(), Derivative(run.pullback), *run.aux


def linearize(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`f(*primals)`, and its derivative as a linear function of tangents, which does not run `f` again.

    >>> value, derivative = fad.linearize(lambda x: x**2, 3.0)
    >>> print(value, derivative(1.0), derivative(0.5))
    9.0 6.0 3.0
    """
    run = Recording(on_copies(f, primals), variables(primals, "linearize"), Tape("linearize"))
    return run.outputs.value(), Derivative(run.pushforward)


def linear_transpose(f: Callable[..., Any], *primals: Any) -> Callable[[Any], tuple[Any, ...]]:
    """The transpose of a linear function. Only the shapes and dtypes of `primals` matter; a constant term is dropped.

    >>> fad.linear_transpose(lambda x: x[1:] - x[:-1], np.zeros(3))(np.array([1.0, 10.0]))
    (array([-1., -9., 10.]),)
    """
    inputs = variables(primals, "linear_transpose")
    at_zero = inputs._replace(values=[zeros(x) for x in inputs.values])
    return Derivative(Recording(hooked(f), at_zero, LinearTape("linear_transpose")).pullback)


def hvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of a scalar function times `tangents`, by forward over reverse mode.

    For one primal the product has its structure; for several it is a tuple.

    >>> fad.hvp(lambda x: np.sum(x**3), (np.array([1.0, 2.0]),), (np.ones(2),))
    array([ 6., 12.])
    """
    n = len(primal_tuple(primals, "primals"))
    return jvp(grad(f, 0 if n == 1 else tuple(range(n))), primals, tangents)[1]


def stop_gradient(x: Any) -> Any:
    """The same values, which every derivative treats as constants.

    >>> print(fad.grad(lambda x: x * fad.stop_gradient(x))(3.0))
    3.0
    """

    def stopped(leaf: Any) -> Any:
        if type(leaf) is not Tracer or not is_inexact(leaf):
            return leaf
        return standing_for(as_tracer(bind(elementwise.stop_gradient, (leaf,), {})), leaf)

    return tree.map(stopped, x)
