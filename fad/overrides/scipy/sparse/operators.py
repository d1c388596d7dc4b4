"""Linear operators as the solvers need them: a static description, and the arrays that it depends on.

The description multiplies traced vectors, which gives derivatives with respect to those arrays. It also builds the
operator that SciPy's solver gets, from their plain values.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from typing_extensions import override

from fad.array.operands import converted, operand, unsupported
from fad.backends import compile_program, usable_backend
from fad.capture.analysis.reachability import reachable_tracers
from fad.capture.runtime.callees import entered, resolve
from fad.capture.runtime.placeholders import TRACED, classify_args
from fad.capture.runtime.reporting import escaping
from fad.core.arrays import Array
from fad.core.errors import MutationError
from fad.core.ir import Program, Type
from fad.core.overrides import intercepts
from fad.core.primitive import Flags
from fad.overrides.scipy.solver_calls import Host
from fad.overrides.scipy.sparse.dense import as_plain_array, is_matrix
from fad.overrides.scipy.sparse.entries import frozen
from fad.overrides.scipy.sparse.matrices import is_constant, is_sparse, storage_of
from fad.overrides.scipy.sparse.products import traced_product
from fad.primitives.linalg.stacks import conjugated
from fad.primitives.rules import zeros
from fad.solvers.recording import record
from fad.solvers.solving import at, compiled, program_of, solved
from fad.transforms.control.rules import vjp_program
from fad.transforms.custom.rules import Pullback

Product = Callable[[Array], Array]

_LARGE = 50_000  # the length of vector from which one solve repays the time that LLVM takes over a matvec


class Form:
    """How an operator follows from `count` arrays. It can be pickled, and is never changed."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    count: int
    is_stored = False
    """Whether SciPy gets a matrix, which it can factorise."""
    is_transposed = False
    """Whether it is the transpose of a form whose products are quicker."""

    def times(self, arrays: Sequence[Array], x: Array) -> Array:
        """The product with a vector. Either may be traced."""
        raise NotImplementedError

    def transposed(self) -> Form:
        """The transpose, with no conjugation, as a function of the same arrays."""
        raise NotImplementedError

    def product(self, arrays: Sequence[np.ndarray]) -> Product:
        """A quick function that multiplies plain vectors."""
        return functools.partial(self.times, arrays)

    def on_host(self, arrays: Sequence[np.ndarray]) -> Any:
        """The matrix or `LinearOperator` for SciPy."""
        forward, backward = self.product(arrays), functools.cache(lambda: self.transposed().product(arrays))

        def vector(x: np.ndarray) -> np.ndarray:
            return np.asarray(x, self.dtype).reshape(-1)

        return LinearOperator(
            self.shape,
            lambda x: forward(vector(x)),
            lambda x: np.conj(backward()(vector(np.conj(x)))),
            dtype=self.dtype,
        )


class _Compressed(Form):
    """A CSR matrix, or if `is_transposed` a CSC one, of one array of entries."""

    count, is_stored = 1, True

    def __init__(self, pattern: Sequence[np.ndarray], shape: Any, dtype: np.dtype[Any], is_transposed: bool) -> None:
        self.pattern, self.shape, self.dtype, self.is_transposed = pattern, shape, dtype, is_transposed

    @override
    def times(self, arrays: Sequence[Array], x: Array) -> Array:
        indices, starts = self.pattern
        places = np.repeat(np.arange(len(starts) - 1), np.diff(starts)), indices.astype(np.intp)
        rows, columns = places[::-1] if self.is_transposed else places
        return traced_product(arrays[0], rows, columns, self.shape[0], x)

    @override
    def transposed(self) -> Form:
        return _Compressed(self.pattern, self.shape[::-1], self.dtype, not self.is_transposed)

    @override
    def product(self, arrays: Sequence[np.ndarray]) -> Product:
        return self.on_host(arrays).__matmul__

    @override
    def on_host(self, arrays: Sequence[np.ndarray]) -> Any:
        kind = scipy.sparse.csc_array if self.is_transposed else scipy.sparse.csr_array
        return kind((arrays[0], *self.pattern), self.shape, copy=True)  # SciPy may sort the entries in place


class _Dense(Form):
    count, is_stored = 1, True

    def __init__(self, shape: Any, dtype: np.dtype[Any], is_transposed: bool = False) -> None:
        self.shape, self.dtype, self.is_transposed = shape, dtype, is_transposed

    @override
    def times(self, arrays: Sequence[Array], x: Array) -> Array:
        return x @ arrays[0] if self.is_transposed else arrays[0] @ x

    @override
    def transposed(self) -> Form:
        return _Dense(self.shape[::-1], self.dtype, not self.is_transposed)

    @override
    def on_host(self, arrays: Sequence[np.ndarray]) -> Any:
        return np.array(arrays[0].T if self.is_transposed else arrays[0])


@functools.lru_cache(maxsize=4)
def _native(program: Program) -> Callable[..., list[Array]]:
    return compile_program(program, usable_backend())


class _Recorded(Form):
    """The program of a `matvec`, which takes the traced values that it closes over, and then the vector."""

    def __init__(self, program: Program, transposed: Form | None = None) -> None:
        self.program, self.count = program, len(program.inputs) - 1
        (rows,), self.dtype = program.output_types[0]
        self.shape = rows, program.input_types[-1].shape[0]
        self._transposed, self.is_transposed = transposed, transposed is not None

    @override
    def times(self, arrays: Sequence[Array], x: Array) -> Array:
        return at(self.program, *arrays, x)

    @override
    def transposed(self) -> Form:
        *types, vector = self.program.input_types

        def pulled(*args: Array) -> Any:
            point = zeros(vector) + 1  # any would do, but a matvec may take a short cut at 0
            return vjp_program(self.program, [*args[:-1], point], (*[False] * self.count, True), args[-1:])[-1:]

        if self._transposed is None:
            self._transposed = _Recorded(program_of(pulled, [*types, *self.program.output_types]), self)
        return self._transposed

    @override
    def product(self, arrays: Sequence[np.ndarray]) -> Product:
        run = _native(self.program) if max(self.shape) >= _LARGE else compiled(self.program)
        return lambda x: run(*arrays, x)[0]


class _Opaque(Form):
    """An operator that depends on nothing traced, and cannot be traced, as when its `matvec` is compiled code."""

    count = 0

    def __init__(self, operator: Any, dtype: np.dtype[Any], is_hermitian: bool) -> None:
        self.operator, self.shape, self.dtype, self.is_hermitian = operator, operator.shape, dtype, is_hermitian
        self.image = self._image()

    def _image(self) -> np.ndarray:
        return np.array(self.operator.matvec(probe(self.shape[1], self.dtype)))

    def _check_unchanged(self) -> None:
        image = self._image()
        if np.linalg.norm(image - self.image) > np.finfo(self.dtype).eps ** 0.75 * np.linalg.norm(image):
            raise MutationError(
                "a LinearOperator that cannot be traced has changed since the solve, and its derivative needs it as it "
                "was. Make a new operator, on its own copy of the data, for each solve"
            )

    @override
    def times(self, arrays: Sequence[Array], x: Array) -> Array:
        return _OpaqueProduct(self)([x])[0]

    @override
    def product(self, arrays: Sequence[np.ndarray]) -> Product:
        self._check_unchanged()
        return self.operator.matvec

    @override
    def transposed(self) -> Form:
        self._check_unchanged()
        try:
            return _Opaque(self.operator.T, self.dtype, self.is_hermitian)
        except NotImplementedError:
            if self.is_hermitian:
                return Composite(_first, [self], 0, self.shape, is_transposed=True)
            raise unsupported("the transpose of a LinearOperator that cannot be traced", "Give it an rmatvec") from None


class _OpaqueProduct:
    """The product of an `_Opaque` operator and a traced vector, with its derivative rule."""

    __name__ = "matvec"

    def __init__(self, form: Form) -> None:
        self.form = form

    def _find(self, x: np.ndarray) -> list[Array]:
        return [self.form.product([])(x)]

    def __call__(self, args: Sequence[Any]) -> list[Array]:
        return solved(self, Host(self._find, [Type(self.form.shape[:1], self.form.dtype)], "matvec").bind, args)

    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None]) -> tuple[list[Array], list[Any]]:
        return self(args), self(tangents)

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        return self(args), lambda g: g if g[0] is None else [self.form.transposed().times([], g[0])]


def _first(products: Sequence[Product], extras: Sequence[Array], x: Array) -> Array:
    return products[0](x)


class Composite(Form):
    """An operator built from others by `f(products, extras, x)`, which gets a function that applies each of them.

    Unless there is a function `transpose`, which gets their transposes, the operator must be Hermitian.
    """

    def __init__(
        self,
        f: Callable[..., Array],
        parts: Sequence[Form],
        n_extras: int,
        shape: Any,
        transpose: Callable[..., Array] | None = None,
        is_transposed: bool = False,
    ) -> None:
        self.f, self.parts, self.n_extras, self.shape = f, parts, n_extras, shape
        self.transpose, self.is_transposed = transpose, is_transposed
        self.dtype, self.count = parts[0].dtype, sum(part.count for part in parts) + n_extras

    def _applied(self, product: Callable[[Form, Any], Product], arrays: Sequence[Array]) -> Product:
        *groups, extras = split(arrays, self.parts)
        f = functools.partial(self.f, list(map(product, self.parts, groups)), extras)
        return (lambda x: conjugated(f(conjugated(x)))) if self.is_transposed else f

    @override
    def times(self, arrays: Sequence[Array], x: Array) -> Array:
        return self._applied(lambda part, group: functools.partial(part.times, group), arrays)(x)

    @override
    def product(self, arrays: Sequence[np.ndarray]) -> Product:
        return self._applied(lambda part, group: part.product(group), arrays)

    @override
    def transposed(self) -> Form:
        if self.transpose is None:
            return Composite(self.f, self.parts, self.n_extras, self.shape, is_transposed=not self.is_transposed)
        parts = [part.transposed() for part in self.parts]
        return Composite(self.transpose, parts, self.n_extras, self.shape[::-1], self.f)


def split(arrays: Sequence[Any], forms: Sequence[Form | None]) -> list[Sequence[Any]]:
    """The arrays of each of these forms, and then the rest."""
    ends = [0, *itertools.accumulate(form.count if form else 0 for form in forms), None]
    return [arrays[start:stop] for start, stop in itertools.pairwise(ends)]


def probe(n: int, dtype: np.dtype[Any], seed: int = 0) -> np.ndarray:
    """A fixed vector with no special direction."""
    return np.random.default_rng(seed).uniform(-1, 1, n).astype(dtype)


def is_hermitian(matrix: Any) -> bool:
    """Whether a plain matrix or operator is Hermitian, as far as two products show."""
    x, y = (probe(matrix.shape[0], matrix.dtype, seed) for seed in (1, 2))
    ax, ay = matrix @ x, matrix @ y
    size = np.vdot(abs(y), abs(ax)) + np.vdot(abs(ay), abs(x))
    return not abs(np.vdot(y, ax) - np.vdot(ay, x)) > np.finfo(matrix.dtype).eps ** 0.6 * size


class Operator(NamedTuple):
    form: Form
    arrays: Sequence[Array]

    def __call__(self, x: Array) -> Array:
        return self.form.times(self.arrays, x)

    def on_host(self) -> Any:
        """The matrix or `LinearOperator` for SciPy. The arrays must be plain."""
        return self.form.on_host(self.arrays)  # type: ignore[arg-type]

    def transposed(self) -> Operator:
        return Operator(self.form.transposed(), self.arrays)


def operators_of(forms: Sequence[Form | None], arrays: Sequence[Any]) -> list[Any]:
    """An `Operator` for each form, from the leading arrays. An absent form gives `None`."""
    return [form and Operator(form, group) for form, group in zip(forms, split(arrays, forms))]


def composed(
    f: Callable[..., Array],
    parts: Sequence[Operator],
    extras: Sequence[Array],
    shape: tuple[int, int],
    transpose: Callable[..., Array] | None = None,
) -> Operator:
    """A `Composite` with its arrays."""
    form = Composite(f, [part.form for part in parts], len(extras), shape, transpose)
    return Operator(form, [*[x for part in parts for x in part.arrays], *extras])


def _is_matrix_free(a: Any) -> bool:
    return hasattr(a, "matvec") and not is_sparse(a)


def depends_on_tracers(values: Sequence[Any]) -> bool:
    """Whether any value is traced, or is an operator whose functions can reach a traced value."""
    operators = [a for a in values if _is_matrix_free(a)]
    return classify_args(values) == TRACED or (
        bool(operators) and classify_args(reachable_tracers(operators)) == TRACED
    )


def common_dtype(*values: Any) -> np.dtype[Any]:
    """The floating dtype in which to solve with these operators and arrays."""
    dtypes = [x.dtype if hasattr(x, "dtype") else operand(x).dtype for x in values if x is not None]
    return np.result_type(*[dtype if dtype is not None and dtype.kind in "fc" else float for dtype in dtypes], "f")


def as_operator(a: Any, dtype: np.dtype[Any], name: str, *, is_hermitian: bool = False) -> Operator:
    """An argument of the solver `name` as it is now. `is_hermitian` lets an untraceable one be its own transpose."""
    if is_sparse(a):
        if a.ndim != 2:
            raise ValueError(f"{name} needs a matrix, not a sparse array of shape {a.shape}")
        a = a if a.format == "csc" else a.tocsr()
        pattern = a if is_constant(a) else a.storage.numbers
        entries = a.data if is_constant(a) else storage_of(a).entries.take(pattern.data)
        places = pattern.indices[: pattern.nnz].copy(), pattern.indptr.copy()
        form = _Compressed(places, tuple(map(int, a.shape)), dtype, a.format == "csc")
        return Operator(form, [frozen(converted(entries[: pattern.nnz], dtype))])
    if not _is_matrix_free(a):
        if not (isinstance(a, np.ndarray) or is_matrix(a)) or a.ndim > 2:
            raise TypeError(f"{name} needs a matrix, a sparse matrix or a LinearOperator, not {type(a).__name__}")
        matrix = frozen(converted(np.atleast_2d(as_plain_array(a)), dtype))
        return Operator(_Dense(matrix.shape, dtype), [matrix])
    if len(a.shape) != 2:
        raise unsupported("a batch of linear operators", "Use fad.vmap")

    def matvec(x: Array) -> Array:
        y = operand(as_plain_array(resolve(a.matvec)(x)))
        if y.dtype.kind == "c" != dtype.kind:
            raise TypeError(f"the LinearOperator given to {name} returns complex values. Give it a complex dtype")
        return converted(y.reshape(a.shape[0]), dtype)

    try:
        program, captured = record(matvec, [Type((int(a.shape[1]),), dtype)], name, [a])
    except Exception:  # compiled code may refuse a tracer in any way, and a real error recurs on plain arrays
        if depends_on_tracers([a]):
            raise
        return Operator(_Opaque(aslinearoperator(escaping(a)), dtype, is_hermitian), [])
    return Operator(_Recorded(program), list(captured))


def _run_hooked(f: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    return entered(f)(*args, **kwargs)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    new = cls.__new__(cls, *args, **kwargs)
    resolve(type(new).__init__)(new, *args, **kwargs)
    return new


# SciPy's operators and their algebra are plain Python, so they run hooked, whatever their functions close over.
for _name, _member in vars(sys.modules[LinearOperator.__module__]).items():
    is_own = type(_member) is FunctionType and _member.__module__ == LinearOperator.__module__
    if is_own or _name == "is_pydata_spmatrix":
        intercepts(_member)(functools.partial(_run_hooked, _member))
    if inspect.isclass(_member) and issubclass(_member, LinearOperator):
        intercepts(_member)(functools.partial(_construct, _member))
        for _method in vars(_member).values():
            if type(_method) is FunctionType:
                intercepts(_method)(functools.partial(_run_hooked, _method))
intercepts(LinearOperator.__new__)(LinearOperator.__new__)
