"""Builds ONNX graphs. A value is a tensor's name. A complex array is real, with a last axis of its two parts."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fad.core.arrays import ArrayLike
from fad.core.ir import Type

OPSET, IR_VERSION = 18, 8  # those of ONNX 1.13, the first with bitwise operators and a scatter that keeps the maximum
INDEX, BOOL = np.dtype(np.int64), np.dtype(bool)


class Tensor(NamedTuple):
    name: str
    type: Type


Operand = Tensor | str | ArrayLike | Sequence[int] | int
"""What a node takes. An array, an integer or a sequence of integers becomes a constant."""


def stored_type(type_: Type) -> Type:
    return Type((*type_.shape, 2), np.finfo(type_.dtype).dtype) if type_.dtype.kind == "c" else type_


def element_type(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(f"{dtype.kind}{dtype.itemsize}"))


def _declared(x: Tensor) -> onnx.ValueInfoProto:
    shape, dtype = stored_type(x.type)
    return helper.make_tensor_value_info(x.name, element_type(dtype), shape)


class Subgraph(NamedTuple):
    proto: onnx.GraphProto
    reads: set[str]  # every name that its nodes read, those of the graphs around it included


class _Node(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: Mapping[str, Any]


class Graph:
    """The nodes of a model, or of the body of a loop or a branch, which may read the values of its `parent`."""

    def __init__(self, parent: Graph | None = None, reserved: Collection[str] = ()) -> None:
        self._nodes: list[_Node] = []
        self._root: Graph = parent._root if parent else self
        self._names = (name for number in itertools.count() if (name := f"v{number}") not in reserved)
        self._constant_names: dict[tuple[Any, ...], str] = {}
        self.constants: dict[str, np.ndarray] = parent.constants if parent else {}
        self.parts: dict[str, Sequence[str]] = dict(parent.parts) if parent else {}  # of complex values
        self.passed: str | None = None
        """An integer 0 that can be computed only if every check so far holds. Outputs read it, or checks are pruned."""

    def new_name(self) -> str:
        return next(self._root._names)

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.dtype.kind == "c":
            array = np.stack([array.real, array.imag], -1)
        key, names = (array.dtype, array.shape, array.tobytes()), self._root._constant_names
        if key not in names:
            names[key] = self.new_name()
            self.constants[names[key]] = array
        return names[key]

    def _name_of(self, x: Operand) -> str:
        if isinstance(x, Tensor | str):
            return x if isinstance(x, str) else x.name
        return self.constant(x if isinstance(x, np.ndarray | np.generic) else np.array(x, INDEX))

    def node(self, operator: str, inputs: Sequence[Operand], outputs: Sequence[str], **attributes: Any) -> None:
        self._nodes.append(_Node(operator, list(map(self._name_of, inputs)), list(outputs), attributes))

    def several(self, operator: str, count: int, *inputs: Operand, **attributes: Any) -> list[str]:
        outputs = [self.new_name() for _ in range(count)]
        self.node(operator, inputs, outputs, **attributes)
        return outputs

    def __call__(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node with one output."""
        return self.several(operator, 1, *inputs, **attributes)[0]

    def cast(self, x: Operand, dtype: np.dtype[Any]) -> str:
        return self("Cast", x, to=element_type(dtype))

    def reshape(self, x: Operand, shape: Operand) -> str:
        return self("Reshape", x, shape, allowzero=1)  # or a 0 would mean the operand's own length

    def finish(self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Subgraph:
        """The graph of the nodes that `outputs` need. Each output must come from a node of this graph."""
        needed, nodes = {y.name for y in outputs}, []
        for operator, operands, results, attributes in reversed(self._nodes):
            if not needed.isdisjoint(results):
                bodies = {key: x for key, x in attributes.items() if isinstance(x, Subgraph)}
                needed.update(operands, *[body.reads for body in bodies.values()])
                protos = {key: body.proto for key, body in bodies.items()}
                nodes.append(
                    helper.make_node(operator, operands, results, **{"name": results[0], **attributes, **protos})
                )
        constants = self.constants.items() if self is self._root else ()
        stored = [numpy_helper.from_array(array, key) for key, array in constants if key in needed]
        takes, gives = (list(map(_declared, tensors)) for tensors in (inputs, outputs))
        return Subgraph(helper.make_graph(nodes[::-1], name, takes, gives, stored), needed)

    def as_body(self, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> Subgraph:
        return self.finish(self.new_name(), inputs, [Tensor(self("Identity", y), y.type) for y in results])
