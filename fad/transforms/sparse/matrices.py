"""`jacobian_sparsity`, `sparse_jacobian` and `sparse_hessian`: derivatives as SciPy's CSR arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from fad.core.arrays import Array
from fad.core.errors import ArgumentError, UnsupportedError
from fad.core.ir import all_equations
from fad.core.staging import StagingTrace
from fad.core.tracing import Tracer, strip_constant
from fad.transforms.arguments import Chosen, Variables, results, variables
from fad.transforms.autodiff.forward import ForwardTrace
from fad.transforms.autodiff.jacobians import Argnums
from fad.transforms.autodiff.reverse import Recording, grad
from fad.transforms.autodiff.tape import Tape
from fad.transforms.jit.wrapper import Jitted, make_program
from fad.transforms.masks import instantiate_all_zeros
from fad.transforms.special_points.watch import Watch
from fad.transforms.wrapping import P, result_of

if TYPE_CHECKING:
    from fad.transforms.sparse.compression import LinearMap


def _require_scipy(name: str) -> ModuleType:
    try:
        import scipy.sparse
    except ImportError as error:
        raise ImportError(
            f"{name} returns SciPy's sparse arrays, but SciPy cannot be imported ({error}). "
            "Install the 'scipy' extra: pip install \".[scipy]\" in a checkout of fad"
        ) from error
    return scipy.sparse


def _require_real(x: Variables, what: str, name: str) -> Variables:
    if any(t.dtype.kind == "c" for t in x.types):
        raise ArgumentError(f"{name} needs real {what}. Split complex values into real and imaginary parts")
    return x


def _linearized(f: Callable[..., Any], chosen: Chosen, arguments: Any, name: str) -> tuple[LinearMap, bool]:
    """The derivative at `(args, kwargs)`, and whether it is transposed: a `custom_vjp` may have no forward mode."""
    from fad.transforms.sparse.compression import LinearMap

    def bound(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Callable[..., Any], Variables]:
        partial, primals = chosen.bound(f, args, kwargs)
        return partial, _require_real(variables(primals, name), "arguments", name)

    def pushforward(trace: StagingTrace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Array]:
        partial, inputs = bound(args, kwargs)
        tangents = [trace.new_input(t) for t in inputs.types]
        with ForwardTrace(name) as forward, Watch(forward) as watch:
            outputs = results(partial(*inputs.traced(watch.inputs(map(forward.wrap, inputs.values, tangents)))), name)
            out, tangents_out = forward.finish(watch.results(outputs.values))
        return instantiate_all_zeros(tangents_out, out)

    def pullback(trace: StagingTrace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Array]:
        run = Recording(*bound(args, kwargs), Tape(name))
        types = _require_real(run.outputs, "results from a function with no forward mode", name).types
        cotangents = run.pull([trace.new_input(t) for t in types], once=True)
        return instantiate_all_zeros(cotangents, run.inputs.values)

    with contextlib.suppress(ArgumentError, UnsupportedError):  # an error with any other cause is raised again below
        return LinearMap.recorded(pushforward, arguments, name), False
    return LinearMap.recorded(pullback, arguments, name), True


def _has_custom_rule(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether `f` uses a custom rule. One need not be a true derivative, and then the Hessian may not be symmetric."""
    return any(e.primitive.name == "custom" for e in all_equations(make_program(f)(*args, **kwargs)))


class _ForEachPath(Jitted):
    """Compiles each path through the branches apart. Staged together, they would share the union of their patterns."""

    _joins_branches = False

    def __init__(self, f: Callable[..., Any]) -> None:
        super().__init__(f, (), (), None)


def _sparse(f: Callable[..., Any], argnums: Argnums, transform: Callable[..., Any]) -> Any:
    name = transform.__name__
    sparse, chosen = _require_scipy(name), Chosen(argnums)
    differentiated = grad(f, argnums) if transform is sparse_hessian else f

    @_ForEachPath
    @result_of(transform, f, compiles=False, argnums=argnums)
    def parts(*args: Any, **kwargs: Any) -> Any:
        linear, transposed = _linearized(differentiated, chosen, (args, kwargs), name)
        pattern = linear.pattern()

        def by_transpose(vectors: list[Array]) -> Sequence[Array | None]:
            symmetric = transform is sparse_hessian and not _has_custom_rule(f, args, kwargs)
            return linear.apply(vectors) if symmetric else linear.apply_transpose(vectors)

        if transform is jacobian_sparsity:
            linear.check_guards()
            data = pattern.data
        else:
            data = linear.entries(pattern, None if transposed or not linear.has_transpose() else by_transpose)
        index = np.int32 if max(pattern.nnz, *pattern.shape) < 2**31 else np.int64  # SuperLU takes only int32
        return (data, pattern.indices.astype(index), pattern.indptr.astype(index)), pattern.shape, transposed

    @result_of(transform, f, compiles=False, argnums=argnums)
    def matrix(*args: Any, **kwargs: Any) -> Any:
        arrays, shape, transposed = parts(*args, **kwargs)
        arrays = tuple(map(strip_constant, arrays))
        if any(type(x) is Tracer for x in arrays):
            raise UnsupportedError(
                f"{name} returns a SciPy array, which cannot be traced. Call it outside other transforms (it compiles "
                "itself), or use fad.jacobian, fad.jvp or fad.hvp inside them"
            )
        result = sparse.csr_array(arrays, shape)
        return result.T.tocsr() if transposed else result

    return matrix


def jacobian_sparsity(f: Callable[P, Any], argnums: Argnums = 0) -> Callable[P, Any]:
    """Where the Jacobian can be non-zero, at any point with the same control flow, as a boolean CSR array.

    >>> fad.jacobian_sparsity(lambda x: x[1:] * x[:-1])(np.zeros(3)).toarray()
    array([[ True,  True, False],
           [False,  True,  True]])
    """
    return _sparse(f, argnums, jacobian_sparsity)


def sparse_jacobian(f: Callable[P, Any], argnums: Argnums = 0) -> Callable[P, Any]:
    """The Jacobian as a `scipy.sparse.csr_array`. The pattern is found, coloured and compiled on the first call.

    There is a row for each element of the result and a column for each of the arguments, leaf by leaf in C order.

    >>> fad.sparse_jacobian(lambda x: x[1:] * x[:-1])(np.array([1.0, 2.0, 3.0])).toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """
    return _sparse(f, argnums, sparse_jacobian)


def sparse_hessian(f: Callable[P, Any], argnums: Argnums = 0) -> Callable[P, Any]:
    """The Hessian of a function that returns one real number, as a `scipy.sparse.csr_array`. See `sparse_jacobian`.

    >>> fad.sparse_hessian(lambda x: np.sum(x[1:] * x[:-1]))(np.ones(3)).toarray()
    array([[0., 1., 0.],
           [1., 0., 1.],
           [0., 1., 0.]])
    """
    return _sparse(f, argnums, sparse_hessian)
