"""`to_onnx`: traces a function, and names its inputs and outputs. Only the modules that it loads need `onnx`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from fad.backends.faults import reporting_faults
from fad.core import nans
from fad.core.errors import ArgumentError, BackendError
from fad.core.signature import Skeleton
from fad.process.locks import first_use
from fad.transforms.jit.wrapper import program_of

if TYPE_CHECKING:
    import onnx


def to_onnx(f: Callable[..., Any], *args: Any) -> onnx.ModelProto:
    """An ONNX model of `f`, for arguments with the shapes and dtypes of `args`. It needs the `onnx` extra.

    Each array or number among the arguments is an input, named after its parameter. What `f` closes over is stored in
    the model. An operation that ONNX cannot express raises `UnsupportedError`.

    >>> def loss(w, x):
    ...     return np.sum(np.tanh(x @ w))
    >>> model = fad.export.to_onnx(fad.value_and_grad(loss), np.ones(3), np.ones((5, 3)))
    >>> [x.name for x in model.graph.input], [y.name for y in model.graph.output]
    (['w', 'x'], ['output_0', 'output_1'])
    """
    try:
        with first_use:
            import onnx  # noqa: F401

            from fad.export.model import model_of
    except ImportError as error:
        raise BackendError(
            f"to_onnx needs the package onnx, which cannot be imported ({error}). "
            'Install the "onnx" extra: pip install ".[onnx]" in a checkout of fad'
        ) from error
    if not callable(f):
        raise ArgumentError(f"to_onnx needs a function and then its arguments, but got {type(f).__name__} first")
    with nans.with_lines():
        program = program_of(f, args, {}, explores=True)
    signature = program.signature
    assert signature is not None
    if signature.captured:
        raise ArgumentError(
            "the function under to_onnx reads a value of an enclosing transform. Export it from outside"
        )
    if not program.outputs:
        raise ArgumentError("the function under to_onnx returned no array or number, so its model would have no output")
    positional = signature.arguments.structure.children[0]
    paths = [name + path for name, x in zip(_parameters(f, len(args)), positional.children) for path in x.paths()]
    inputs = _of_numbers(paths, signature.arguments)
    outputs = _of_numbers([f"output{path}" for path in signature.result.structure.paths()], signature.result)
    names = list(_identifiers([*inputs, *outputs]))
    with reporting_faults("onnx"):
        return model_of(program, getattr(f, "__name__", "function"), names[: len(inputs)], names[len(inputs) :])


def _parameters(f: Callable[..., Any], count: int) -> list[str]:
    """The names of the first `count` positional arguments. Those that `*args` takes are numbered."""
    try:
        bound = inspect.signature(f).bind_partial(*[None] * count).arguments
    except (TypeError, ValueError):  # many compiled functions have no signature
        bound = {"args": (None,) * count}
    names = []
    for name, rest in bound.items():
        names += [name] if rest is None else [f"{name}[{number}]" for number in range(len(rest))]
    return names


def _of_numbers(paths: Sequence[str], skeleton: Skeleton) -> list[str]:
    static = {position for position, _ in skeleton.static}
    return [path for position, path in enumerate(paths) if position not in static]


def _identifiers(paths: Sequence[str]) -> Iterator[str]:
    """A distinct name for each path, as `params_0_w` for `params[0]['w']`."""
    taken: set[str] = set()
    for path in paths:
        name = "_".join(re.findall(r"\w+", path))
        while name in taken:
            name += "_"
        taken.add(name)
        yield name
