"""What `jit` does about a function's writes to its arguments, as `in_place` asks.

A program is pure, so a write only changes the tracer that stands for the argument. With `in_place=True` that tracer's
final value is an extra output, which is copied to the caller's array once the program has run.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import override

from fad.array.views import root_of
from fad.backends.on_device import OnDevice, on_host
from fad.capture.analysis.reachability import Reachability
from fad.core import tree
from fad.core.context import current_trace
from fad.core.errors import ArgumentError, MutationError, warn
from fad.core.ownership import same_bits
from fad.core.signature import Skeleton, split_numbers
from fad.core.tracing import WEAK, Tracer, strip_ended
from fad.core.values import PYTHON_SCALARS, as_result, as_value, is_number
from fad.transforms.arguments import private_value, standing_for, warn_of_labels
from fad.transforms.copies import (
    Arguments,
    Containers,
    Copies,
    container_error,
    contents,
    differ,
    function_name,
    name_of,
    nodes,
    overlap_error,
)
from fad.transforms.jit.keys import Static
from fad.transforms.overlap import find_overlap, is_array

_CLOSED_OVER = "an array that it reads from outside its arguments"


def _is_on_device(x: object) -> bool:
    return issubclass(type(x), OnDevice)


def _is_input(leaf: object) -> bool:
    return is_number(leaf) or _is_on_device(leaf)


def _unmarked(x: Any) -> Any:
    return x.value if type(x) is Static else x


class _ReachableArrays(Reachability):
    """The arrays that `f` could read from its globals and cells, for a run whose actual reads are not recorded."""

    def __init__(self, f: Callable[..., Any]) -> None:
        self.arrays: list[Any] = []
        super().__init__([f])
        self.escape(f)

    @override
    def on_outer(self, x: Any, is_foreign: bool) -> None:
        if is_array(x):
            self.arrays.append(x)


def _refuse_shared_containers(f: Any, arguments: Arguments, changed: Sequence[int]) -> None:
    """Raise if a container that `f` changes was passed twice, since `f` gets a separate copy for each place."""
    found = list(nodes(arguments))
    counts = collections.Counter(map(id, found))
    for position in changed:
        if counts[id(found[position])] > 1:
            raise MutationError(
                f"{function_name(f)} changes {name_of(f, arguments, position, node=True)}, which is also passed in "
                "another place. Under jit those are separate, so the change would not show in both. Pass a copy"
            )


class WritePolicy:
    """One jitted function's `in_place`, and whether it has warned yet."""

    def __init__(self, f: Callable[..., Any], in_place: bool | None) -> None:
        if in_place is not None and type(in_place) not in (bool, np.bool_):
            raise ArgumentError(f"in_place must be True, False or None, but is {in_place!r}")
        self.f, self.in_place = f, in_place
        self.warns = in_place is None

    def report_dropped(self, arguments: Arguments, copies: Copies, changed: Sequence[int]) -> None:
        """Warn, the first time, that writes to arrays or the changes to the containers at `changed` are dropped."""
        if not self.warns or not (copies.written or changed):
            return
        if copies.written:
            what = f"writes to its argument {copies.name(copies.written[0])}"
            remedy = "Pass in_place=True to jit for the write to reach the caller"
        else:
            what = f"changes the contents of its argument {name_of(self.f, arguments, changed[-1], node=True)}"
            remedy = "Return the new contents, or keep them in arrays, write to those and pass in_place=True to jit"
        warn(
            f"{function_name(self.f)} {what}, but under jit the caller does not see that. {remedy}; "
            "in_place=False drops it without this warning"
        )
        self.warns = False  # not before, since the warning may be raised as an error

    def run_uncompiled(self, call: Callable[..., Any], arguments: Arguments) -> Any:
        """`call(*args, **kwargs)`, with the same effects on the arguments that compiled code would have."""
        if self.in_place:
            return self._run_on_originals(call, arguments)
        warn_of_labels(arguments)
        made: dict[int, tuple[Any, Any]] = {}

        def copy(x: Any) -> Any:
            if id(x) not in made or not is_array(x):
                made[id(x)] = _writable_copy(x), x
            return made[id(x)][0]

        args, kwargs = passed = tree.map(copy, arguments)
        containers = Containers(passed)
        with Copies.of_call(self.f, "jit", arguments, passed, plain=True) as copies:
            out = call(*args, **kwargs)
        if changed := containers.changed():
            _refuse_shared_containers(self.f, arguments, changed)
        if copies.written:
            written = [x if is_array(x := copies.originals[i]) else np.empty(0) for i in copies.written]
            if pair := find_overlap(written + _ReachableArrays(self.f).arrays, range(len(written))):
                raise overlap_error(self.f, "jit", copies.name(copies.written[pair[0]]), _CLOSED_OVER)
        self.report_dropped(arguments, copies, changed)
        return tree.map(_as_result, out)

    def _run_on_originals(self, call: Callable[..., Any], arguments: Arguments) -> Any:
        leaves = tree.leaves(arguments)
        if any(map(_is_on_device, leaves)):  # read-only, since a write to the host's copy would be lost
            arguments = tree.map(lambda x: np.broadcast_to(on_host(x), x.shape) if _is_on_device(x) else x, arguments)
        if current_trace.get() is not None:
            return call(*arguments[0], **arguments[1])
        backups = [(x, x.copy()) for x in leaves if type(x) is not Tracer and is_array(x) and x.flags.writeable]
        try:
            return call(*arguments[0], **arguments[1])
        except BaseException:
            for x, backup in backups:
                if not same_bits(x, backup):
                    x[...] = backup
            raise


class _Separate(NamedTuple):
    """Inputs that must not overlap, since the program treats them as separate arrays and writes to some of them."""

    inputs: list[int]
    written: list[int]  # positions in `inputs`
    closed_over: list[Any]


class Writes(NamedTuple):
    """What each call of one compiled variant checks and copies. The positions count the program's inputs."""

    f: Callable[..., Any]
    separate: list[_Separate]
    changed: list[int]
    """The containers whose changes are dropped, as positions among the `nodes` of the arguments."""
    targets: list[int]
    """The inputs that receive the program's last outputs."""
    returned: list[tuple[int, int]]
    """Each result that is an argument itself, and that input."""

    def finish(self, results: list[Any], arguments: Arguments, inputs: Sequence[Any] | None = None) -> list[Any]:
        """The function's own results, once the rest are copied to the arguments. If this raises, none has changed.

        `inputs` saves flattening `arguments`, if the program's inputs were the caller's arrays themselves.
        """
        if inputs is None:
            inputs = list(filter(_is_input, tree.leaves(arguments)))
        for among, written, closed_over in self.separate:
            if pair := find_overlap([inputs[i] for i in among] + closed_over, written):
                names = [self._name(arguments, among[k]) if k < len(among) else _CLOSED_OVER for k in pair]
                raise overlap_error(self.f, "jit", *names)
        if self.changed:
            _refuse_shared_containers(self.f, arguments, self.changed)
        finals = dict(zip(self.targets, results[len(results) - len(self.targets) :], strict=True))
        for i, final in finals.items():  # the write may be on a staged branch that was not taken
            if not inputs[i].flags.writeable and not same_bits(np.asarray(inputs[i]), np.asarray(final)):
                raise MutationError(
                    f"{function_name(self.f)} writes to its argument {self._name(arguments, i)}, which is read-only. "
                    "Pass a .copy()"
                )
        for i, final in finals.items():
            results.pop()
            if inputs[i].flags.writeable:
                inputs[i][...] = final
        for position, i in self.returned:
            results[position] = inputs[i]
        return results

    def _name(self, arguments: Arguments, number: int) -> str:
        return name_of(self.f, arguments, [i for i, x in enumerate(tree.leaves(arguments)) if _is_input(x)][number])


class WriteSearch:
    """Finds the `Writes` of a function while it is traced on the caller's `arguments`."""

    def __init__(self, policy: WritePolicy, arguments: Arguments, outer_arrays: list[Any]) -> None:
        """`outer_arrays` grows, during the trace, by each array that the function reads from outside its arguments."""
        self._policy, self._arguments, self._outer_arrays = policy, arguments, outer_arrays
        self.writes: Writes | None = None

    def run(self, call: Callable[..., Any], skeleton: Skeleton, inputs: list[Tracer]) -> tuple[Any, list[Tracer]]:
        """The result of `call` on the program's inputs, and the extra outputs that the program needs."""
        policy, leaves = self._policy, tree.leaves(self._arguments)
        positions = [i for i, x in enumerate(leaves) if _is_input(x)]
        first: dict[int, int] = {}
        for number, i in enumerate(positions):
            if is_array(leaves[i]) or _is_on_device(leaves[i]):
                inputs[number] = inputs[first.setdefault(id(leaves[i]), number)]
        args, kwargs = passed = skeleton.filled(inputs)
        shapes = [x.shape for x in inputs]
        containers, statics = Containers(passed), _StaticObjects(passed)
        with Copies.of_call(policy.f, "jit", self._arguments, passed) as copies:
            out = call(*args, **kwargs)
        changed = containers.changed()
        numbers = {i: number for number, i in enumerate(positions)}
        targets, returned = [], []
        if policy.in_place:
            reshaped = [i for i, x, shape in zip(positions, inputs, shapes, strict=True) if x.shape != shape]
            self._refuse_impossible(copies, [*changed, *statics.changed(traced_only=False)], reshaped)
            targets = [numbers[i] for i in copies.written]
            own = {id(inputs[number]): number for number in first.values()}
            returned = [(k, own[id(x)]) for k, x in enumerate(split_numbers(out)[0]) if id(x) in own]
        else:
            policy.report_dropped(self._arguments, copies, [*changed, *statics.changed(traced_only=True)])
        groups = [(write.beside, write.written, list[Any]()) for write in copies.inner if len(write.beside) > 1]
        if copies.written:
            groups.append((sorted(copies.first_positions()), copies.written, self._outer_arrays))
        separate = []
        for beside, written, closed_over in groups:
            on_host_only = {i: k for k, i in enumerate(i for i in beside if i in numbers and is_array(leaves[i]))}
            among = [numbers[i] for i in on_host_only]
            if len(among) + len(closed_over) > 1:
                separate.append(_Separate(among, [on_host_only[i] for i in written if i in on_host_only], closed_over))
        if separate or changed or targets or returned:
            self.writes = Writes(policy.f, separate, changed, targets, returned)
        return out, [root_of(inputs[number]) for number in targets]

    def _refuse_impossible(self, copies: Copies, changed: Sequence[int], reshaped: Sequence[int]) -> None:
        """Raise for a change that `in_place=True` asks for, and that copying an array cannot make."""
        name, leaves = function_name(self._policy.f), copies.originals
        if changed:
            raise container_error(self._policy.f, self._arguments, changed[-1])
        for i in reshaped:
            raise MutationError(f"{name} sets the shape of its argument {copies.name(i)} under jit. Use .reshape()")
        for i in copies.written:
            if _is_on_device(leaves[i]):
                raise MutationError(f"{name} writes to {copies.name(i)}, which is on the GPU. Return the new array")
        if copies.inner and not copies.written and copies.inner[0].transform == "vmap":
            warn(
                f"in_place=True has no effect, since vmap gives its function a copy of "
                f"{copies.name(copies.inner[0].written[0])} to write to. Use vmap(jit(f, in_place=True))"
            )


class _StaticObjects:
    """The contents of the static arguments. Those are not copied, so a change to one happens only while tracing."""

    def __init__(self, arguments: Arguments) -> None:
        self._before = [
            (i, x, contents(x))
            for i, leaf in enumerate(nodes(arguments))
            if tree.is_leaf(leaf) and not _is_input(leaf)
            for x in nodes(_unmarked(leaf))
        ]

    def changed(self, *, traced_only: bool) -> list[int]:
        """The positions, among the `nodes` of the arguments, of those that changed, or that were given a tracer."""
        found = []
        for i, x, before in self._before:
            if differ(before, now := contents(x)):
                old = set(map(id, before))
                if not traced_only or any(type(item) is Tracer and id(item) not in old for item in now):
                    found.append(i)
        return found


def _writable_copy(x: Any) -> Any:
    """An argument for the uncompiled function, whose writes must not reach the caller."""
    if type(x) is Tracer:
        return standing_for(private_value(x), x) if type(strip_ended(x)) is Tracer else as_result(x)
    return np.array(as_value(x)) if isinstance(x, np.ndarray) and is_number(x) else on_host(x)


def _as_result(x: Any) -> Any:
    if type(x) is Tracer and type(strip_ended(x)) is Tracer:
        return standing_for(as_result(x), x) if x._kind is WEAK else as_result(x)
    return as_result(as_value(x)) if is_number(x) and type(x) not in PYTHON_SCALARS else x
