"""`jit` and `make_program`: tracing a function to a `Program`, and caching its compiled variants."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, overload

import numpy as np
from typing_extensions import override

from fad.backends import resolve_backend
from fad.backends.on_device import OnDevice, on_host
from fad.capture import hooked
from fad.capture.analysis.observer import observers
from fad.capture.runtime.random import NoUntracedDraws, SeedPolicy, seed_policy
from fad.core import tree
from fad.core.context import current_trace, debugging_nans, staging_scope
from fad.core.errors import ArgumentError, EscapeError, FadError, GuardFailed, UnsupportedError, warn
from fad.core.interpreter import evaluate
from fad.core.ir import Program, all_equations, type_of
from fad.core.notes import current_notes
from fad.core.primitive import FAILURES
from fad.core.program import TracedProgram
from fad.core.signature import Signature, split_numbers
from fad.core.state import member_scope, replay
from fad.core.stateful import StatefulTrace
from fad.core.tracing import WEAK, Tracer, strip_ended
from fad.core.values import as_result, as_value, is_number, kind_of
from fad.primitives.callbacks import attempts, debug_callback
from fad.primitives.random.engines import bits_of, engine_of
from fad.transforms.arguments import standing_for
from fad.transforms.copies import InPlace, Writer, function_name
from fad.transforms.jit.guards import DependencyGuard, what_changed
from fad.transforms.jit.history import History, Record
from fad.transforms.jit.keys import Static, aliasing, describe, is_passed_generator, key_of_static, static_parameters
from fad.transforms.jit.state import Cells, DrawnElsewhere, attempt, counting_callbacks
from fad.transforms.jit.writes import WritePolicy, Writes, WriteSearch
from fad.transforms.regions import staged
from fad.transforms.special_points.compiled import compile_watched, without_inspections
from fad.transforms.wrapping import P, R, result_of

_MAX_VARIANTS = 8
"""How many paths through the branches are compiled for one set of argument types. Further ones run uncompiled."""

_MAX_KEYS = 1024
"""How many sets of argument types are cached. Each keeps its static arguments alive, such as the `self` of a method."""

_staging_scope, _is_debugging = staging_scope.get, debugging_nans.get  # bound once, for the fast path


def _trace(
    f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], name: str, search: WriteSearch | None = None
) -> TracedProgram:
    """The program of `f`. The final values of the arguments that `search` wants follow the function's own results."""
    numbers, arguments = split_numbers((args, kwargs))
    values = [strip_ended(as_value(x)) for x in numbers]
    with (
        StatefulTrace(name, has_examples=True, stores_own=search is not None) as trace,
        NoUntracedDraws([f, arguments.static], name, checks_writes=False) as watcher,
    ):
        for observer in observers.get():
            observer.rebuild(arguments.structure)
        inputs = [standing_for(trace.new_input(type_of(v), v), x) for v, x in zip(values, numbers, strict=True)]
        if search is None:
            args, kwargs = arguments.filled(inputs)
            returned, finals = hooked(f)(*args, **kwargs), list[Tracer]()
        else:
            returned, finals = search.run(hooked(f), arguments, inputs)
        out, result = split_numbers(returned)
        program, captured = trace.finish([as_value(x) for x in [*out, *finals]])
    for _, leaf in result.static:
        if engine_of(leaf) is not None and watcher.is_outer(leaf):
            continue
        if not isinstance(leaf, str | bytes | type | np.dtype | range) and type(leaf) is not int:
            raise ArgumentError(
                f"the function under {name} returned a {type(leaf).__name__}, whose contents cannot be followed. "
                "Return numbers, arrays and containers of them, or use fad.tree.register"
            )
    weak = tuple(i for i, x in enumerate(out) if kind_of(x) is WEAK)
    signature = Signature(arguments, result, captured, weak)
    return TracedProgram(program.inputs, program.equations, program.outputs, signature)


def program_of(
    f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], *, explores: bool = False
) -> TracedProgram:
    """The program of `f` as the user should see it. If it `explores`, a branch is staged where it can be."""
    program, _ = staged(lambda: _trace(f, args, kwargs, "make_program"), explores=explores)
    program.check()
    return TracedProgram(program.inputs, without_inspections(program.equations), program.outputs, program.signature)


def make_program(f: Callable[P, Any]) -> Callable[P, TracedProgram]:
    """A function that traces `f` on its arguments and returns the `Program`, which prints, runs and pickles.

    >>> program = fad.make_program(lambda x: np.sum(np.sin(x) * 2))(np.ones(3))
    >>> program
    program(a:f64[3]):
      b:f64[3] = sin(a)
      c:f64[3] = multiply(b, 2.0)
      d:f64[] = sum[axes=(0)](c)
      return d
    >>> print(program(np.zeros(3)))
    0.0
    """

    @result_of(make_program, f, compiles=False)
    def traced(*args: Any, **kwargs: Any) -> TracedProgram:
        return program_of(f, args, kwargs)

    return traced


@dataclass(slots=True, eq=False)
class _Variant:
    """One compiled path through the function's branches. `run` raises `GuardFailed` for inputs that take another."""

    run: Callable[..., list[Any]]
    rebuild: Callable[[list[Any]], Any]
    is_current: Callable[[], bool]  # whether the outer state that it read is unchanged
    unconfirmed: list[Program]  # the program, until the interpreter has confirmed an error from `run`
    writes: Writes | None  # what remains to be done after `run`, if the function writes to its arguments
    cells: Cells | None  # the generators and callbacks that it uses, whose state `run` also takes and returns


def _generators(converted: dict[int, tuple[int, Any]]) -> list[Any]:
    """The random generators among the arguments, from what `describe` has collected."""
    return [x for _, x in converted.values() if is_passed_generator(x)] if converted else []


def _passed_generators(arguments: Any) -> list[Any]:
    return list({id(x): x for x in tree.leaves(arguments) if is_passed_generator(x)}.values())


def _rebuilder(signature: Signature) -> Callable[[list[Any]], Any]:
    if signature.result.structure.kind is None and not signature.result.static and not signature.weak:
        return operator.itemgetter(0)
    return signature.returned


class Jitted(Writer):
    """A function that is traced and compiled once for each set of argument types and branches taken."""

    _joins_branches = True

    def __init__(
        self,
        f: Callable[..., Any],
        static_argnums: int | Iterable[int],
        static_argnames: str | Iterable[str],
        backend: str | None,
        in_place: bool | None = None,
    ) -> None:
        options = {"static_argnums": static_argnums, "static_argnames": static_argnames, "backend": backend}
        super().__init__(f, functools.partial(jit, **options, in_place=in_place))
        self._policy = WritePolicy(f, in_place)
        self._in_place = in_place
        self._f, self._backend = f, resolve_backend(backend)
        self._static_numbers, self._static_names = static_parameters(f, static_argnums, static_argnames)
        self._unusual = bool(self._static_numbers or self._static_names or self._in_place)  # one test on the fast path
        self._variants: dict[Any, tuple[_Variant, ...]] = {}
        self._refusals: dict[Any, str] = {}  # for some keys, why loops are to be unrolled
        self._transformed: dict[Any, Jitted] = {}
        self._warned = False
        self._history, self._seeds = History(f), SeedPolicy()
        self._calls_back = False
        self._stale_traces = 0  # how many traces in a row changed something that they depend on

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._unusual:
            if self._calls_back and attempts.get() is None:
                with counting_callbacks():
                    return self(*args, **kwargs)
            if self._static_numbers or self._static_names:
                args, kwargs = self._with_statics_marked(args, kwargs)
            if self._in_place and current_trace.get() is not None:
                return self._uncompiled(args, kwargs)
        key: list[Any] = []
        values: list[Any] = []
        converted: dict[int, tuple[int, Any]] = {}
        traceable = describe(args, key, values, converted) and (not kwargs or describe(kwargs, key, values, converted))
        if not traceable or _staging_scope() is not None:
            return self._uncompiled(args, kwargs)
        if len(values) > 1 and len(set(map(id, values))) < len(values):
            key += aliasing(values)
        variants = () if _is_debugging() else self._variants.get(tuple(key), ())
        for variant in variants:
            if not variant.is_current():
                return self._compile_and_run(args, kwargs, tuple(key), values, (), what_changed(variant.is_current))
            try:
                if variant.cells is None:
                    results = variant.run(*values)
                elif member_scope.get() is None:
                    results = variant.cells.run(variant.run, values, _generators(converted))
                else:  # each member of the batch must draw for itself
                    break
            except GuardFailed:
                continue
            except DrawnElsewhere:
                self._warn_of_sharing()
                break
            except FAILURES as error:
                self._confirm_failure(variant, values, _generators(converted), error)
                break
            if variant is not variants[0]:
                self._variants[tuple(key)] = (variant, *[v for v in variants if v is not variant])
            if variant.writes is not None:
                results = variant.writes.finish(results, (args, kwargs), None if converted else values)
            return variant.rebuild(results)
        else:
            return self._compile_and_run(args, kwargs, tuple(key), values, variants)
        return self._uncompiled(args, kwargs)  # so that the error arises at its own line, where it may be caught

    @override
    def jitted_after(self, transform: functools.partial[Any], bound: bool) -> Jitted:
        # Cached, so that grad(f)(x) written inside a loop compiles only once.
        key = transform.func, key_of_static(Static(transform.keywords)), bound
        if key not in self._transformed:
            f = InPlace(self._f) if self._in_place else self._f
            self._transformed[key] = Jitted(
                _of_method(transform, f) if bound else transform(f),
                self._static_numbers,
                self._static_names,
                self._backend,
                self._in_place,
            )
        return self._transformed[key]

    def _with_statics_marked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        numbers = self._static_numbers
        return (
            tuple([Static(x) if i in numbers or i - len(args) in numbers else x for i, x in enumerate(args)]),
            {name: Static(x) if name in self._static_names else x for name, x in kwargs.items()},
        )

    def _call_plain(self, /, *args: Any, **kwargs: Any) -> Any:
        def plain(x: Any) -> Any:
            return x.value if type(x) is Static else x

        f = self._f if current_trace.get() is None else hooked(self._f)
        return f(*map(plain, args), **{name: plain(x) for name, x in kwargs.items()})

    def _uncompiled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the function itself, so that it behaves as it would compiled."""
        return self._policy.run_uncompiled(self._call_plain, (args, kwargs))

    def _compile_and_run(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        key: Any,
        values: list[Any],
        others: tuple[_Variant, ...],
        changed: str | None = None,
    ) -> Any:
        """`changed` is the outer state that has made the earlier variants stale, if any."""
        given = args, kwargs
        if backends := {x.backend for x in values if issubclass(type(x), OnDevice)}:
            for backend in backends - {self._backend}:
                raise ArgumentError(
                    f'an argument is on the GPU. Use jit(f, backend="{backend}"), or pass np.asarray(x)'
                )
            args, kwargs = tree.map(on_host, (args, kwargs))  # tracing needs their values
        if len(others) >= _MAX_VARIANTS:
            self._history.uncompiled = f"they took new paths after {_MAX_VARIANTS} had been compiled"
            if not self._warned:
                self._warned = True
                warn(
                    f"{getattr(self, '__name__', 'a function')} has taken more than {_MAX_VARIANTS} different paths "
                    "under jit, so new ones run uncompiled. fad.debug.explain says why its branches are not staged"
                )
            return self._uncompiled(*given)
        record = self._history.begin(given, key, changed, is_branch=bool(others))
        with counting_callbacks():
            try:
                explores = self._joins_branches and bool(others)
                program, variant = self._new_variant(args, kwargs, given, values, record, key, explores)
                return self._run_new(program, variant, given, key, values, others)
            except (GuardFailed, DrawnElsewhere):  # native code may round differently, and so take another branch
                has_failed = False
            except FAILURES as error:
                if isinstance(error, FadError):
                    raise
                has_failed = record.has_staged
            result = self._uncompiled(*given)
        if has_failed:  # as when an int outgrows int64, or a slice is cut short by the end of its array
            self._refusals[key], self._variants[key] = "its compiled code failed where plain Python does not", others
        return result

    def _traced(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], given: Any
    ) -> tuple[TracedProgram, DependencyGuard, WriteSearch]:
        """The program, what it read, and what it writes."""
        statics = [x for x in tree.leaves((args, kwargs)) if not is_number(x) and not is_passed_generator(x)]
        token = seed_policy.set(seeds := self._seeds)
        try:
            with DependencyGuard([self._f, *[x.value if type(x) is Static else x for x in statics]]) as dependencies:
                search = WriteSearch(self._policy, given, dependencies.arrays)
                return _trace(self._call_plain, args, kwargs, "jit", search), dependencies, search
        except (UnsupportedError, EscapeError):
            if seeds.by_value or not seeds.was_traced:
                raise
            seeds.by_value = True
            with contextlib.suppress(FadError):  # then the seed was not the trouble
                return self._traced(args, kwargs, given)
            seeds.by_value = False
            raise
        finally:
            seed_policy.reset(token)

    def _new_variant(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        given: Any,
        values: list[Any],
        record: Record,
        key: Any,
        explores: bool,
    ) -> tuple[TracedProgram, _Variant | Writes | None]:
        """Trace and compile. If the program is only to be interpreted, gives its writes in place of a variant.

        It `explores` once a guard has failed: branches are staged too, so that the new variant serves for all of them.
        """
        token, is_traced = current_notes.set(record.notes), False
        try:
            trace = functools.partial(self._traced, args, kwargs, given)
            (program, dependencies, search), record.has_staged = staged(
                trace, explores=explores, is_compiled=True, refusal=self._refusals.get(key)
            )
            is_current, signature = dependencies.check(), program.signature
            assert signature is not None
            record.tracing = record.lap()
            self._count_stale(is_current)
            returned = {bits_of(x) for _, x in signature.result.static if engine_of(x) is not None}
            cells = Cells(program, _passed_generators(given), dependencies.generators | returned)
            if any(e.primitive is debug_callback for e in all_equations(program)):
                self._calls_back = self._unusual = True
            # An outer transform, or debug_nans, must see each operation; and a stale program is not worth compiling.
            if signature.captured or debugging_nans.get() or self._stale_traces or (cells and member_scope.get()):
                return program, search.writes
            run = compile_watched(cells.program, self._backend, [*values, *[cell.peek() for cell in cells.cells]])
            record.compiling, is_traced = record.lap(), True
            return program, _Variant(
                run, _rebuilder(signature), is_current, [cells.program], search.writes, cells or None
            )
        finally:
            current_notes.reset(token)
            self._history.finish(record, warns=is_traced)

    def _count_stale(self, is_current: Callable[[], bool]) -> None:
        self._stale_traces = 0 if is_current() else self._stale_traces + 1
        if self._stale_traces == 3:  # a function that only fills a cache settles after a trace or two
            warn(
                f"{function_name(self)} changes something that it reads, or reads an iterator, so jit traces it on "
                f"every call: {what_changed(is_current)}. Pass that state as an argument, and return the new state"
            )

    def _run_new(
        self,
        program: TracedProgram,
        variant: _Variant | Writes | None,
        given: Any,
        key: Any,
        values: list[Any],
        others: tuple[_Variant, ...],
    ) -> Any:
        signature = program.signature
        assert signature is not None
        if not isinstance(variant, _Variant):
            results = attempt(evaluate, program, [*signature.captured, *map(on_host, values)])
            results = list(map(as_result, results))
            return signature.returned(results if variant is None else variant.finish(results, given))
        self._variants[key] = (variant, *others)
        for oldest in list(self._variants)[:-_MAX_KEYS]:
            self._variants.pop(oldest, None)
        passed = _passed_generators(given)
        try:
            results = variant.run(*values) if variant.cells is None else variant.cells.run(variant.run, values, passed)
        except FAILURES as error:
            self._confirm_failure(variant, values, passed, error)
            raise
        return variant.rebuild(results if variant.writes is None else variant.writes.finish(results, given))

    def _warn_of_sharing(self) -> None:
        self._history.uncompiled = "something else drew from a generator during the call"
        warn(
            f"another thread or a callback drew from a generator while {function_name(self)} was using it, so this "
            "call runs again, uncompiled. Give each a generator of its own, as from Generator.spawn"
        )

    def _confirm_failure(self, variant: _Variant, values: list[Any], passed: list[Any], error: Exception) -> None:
        """Warn if the interpreter does not raise where compiled code did. Rounding can cause that, and so can a bug."""
        self._history.uncompiled = f"the compiled code raised {type(error).__name__}"
        states = [] if variant.cells is None else [cell.peek() for cell in variant.cells.for_call(passed)]
        for program in variant.unconfirmed[:]:
            try:
                with np.errstate(all="ignore"), replay():
                    evaluate(program, [*map(on_host, values), *states])
            except (GuardFailed, *FAILURES):
                variant.unconfirmed.clear()
            else:
                warn(
                    f"the {self._backend!r} back end raised {error!r} where fad's interpreter does not, so this call "
                    "runs uncompiled. Unless rounding decides whether the operation fails, this is a bug in fad"
                )


def _of_method(transform: Callable[..., Any], f: Any) -> Any:
    """`transform(f)` for a method, whose options do not count `self` among the arguments."""

    @functools.wraps(f, updated=())
    def method(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        return transform(MethodType(f, instance))(*args, **kwargs)

    return method


@overload
def jit(
    f: Callable[P, R],
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    backend: str | None = None,
    *,
    in_place: bool | None = None,
) -> Callable[P, R]: ...
@overload
def jit(
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    backend: str | None = None,
    in_place: bool | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def jit(
    f: Callable[..., Any] | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    backend: str | None = None,
    *,
    in_place: bool | None = None,
) -> Callable[..., Any]:
    """Compile `f`: to fused native code with `backend="llvm"`, the default, or to straight-line NumPy with `"numpy"`.

    `"wgpu"` compiles it for a GPU, in float32: see `to_device`. Without `f` it returns a decorator.

    It is traced again for new shapes, dtypes, static arguments or branches, and when a global that it reads changes.
    `grad(jit(f))`, `vmap(jit(f))` and the like are compiled just as `jit(grad(f))` is. But when it is called from
    inside a function that is being transformed, it runs as plain `f`, so put `jit` outermost.

    >>> gradient = fad.jit(fad.grad(lambda x: x**2 if x > 0 else -x))
    >>> print(gradient(3.0), gradient(-3.0))
    6.0 -1.0

    With `in_place=True`, what `f` writes to its arguments reaches the caller's arrays. With `False` such writes are
    dropped. By default they are dropped with a warning.

    >>> u = np.ones(3)
    >>> fad.jit(lambda u: u.fill(2.0), in_place=True)(u)
    >>> u
    array([2., 2., 2.])
    """
    decorator = functools.partial(
        Jitted, static_argnums=static_argnums, static_argnames=static_argnames, backend=backend, in_place=in_place
    )
    return decorator if f is None else decorator(f)
