"""From a traced program to an ONNX model, or to an error that names what stands in the way."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from fad.backends.passes import simplify
from fad.backends.passes.dead_code import remove_dead_code
from fad.backends.passes.decomposing import decompose
from fad.core.errors import UnsupportedError
from fad.core.ir import Equation, Program, all_equations
from fad.core.sites import Site
from fad.core.state import Access
from fad.export.complex_parts import COMPLEX
from fad.export.formulas import rules_of
from fad.export.graph import IR_VERSION, OPSET, Graph, Tensor, stored_type
from fad.export.operators import STORED
from fad.export.translating import has_nodes, translate
from fad.primitives.control import control_params

_ROUNDS = 4  # simplifying a decomposition may bring in other primitives, which are decomposed in their turn

_REASONS = {
    "guard": "a guard: a size or a key depends on a traced value here, or a branch on one cannot be staged, so a "
    "model would hold only the path of these arguments. Take side effects such as print out of the branch, use "
    "np.where, or close over a value that is fixed",
    "callback": "a callback, since a model cannot call Python. Write the routine in NumPy, or run it outside the model",
    "debug_callback": "a print or callback of fad.debug, since a model cannot call Python. Leave it out",
    "draw": "a random draw, since a model has none of NumPy's generators. Draw outside, and pass the numbers in",
}
_REASONS["seeded"] = _REASONS["draw"]


def model_of(traced: Program, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
    for label, x in zip([*inputs, *outputs], [*traced.inputs, *traced.outputs], strict=True):
        if x.type.dtype not in STORED | COMPLEX:
            raise UnsupportedError(
                f"to_onnx cannot export {label}, since ONNX has no {x.type.dtype}. Use another dtype"
            )
    program = _lowered(traced)
    g = Graph(reserved={*inputs, *outputs})
    args = list(map(Tensor, inputs, program.input_types))
    for output, y in zip(outputs, translate(g, program, args), strict=True):
        if g.passed is None:
            g.node("Identity", [y], [output])
        else:
            g.node("Reshape", [y, g("Add", stored_type(y.type).shape, g.passed)], [output], allowzero=1)
    graph = g.finish(name, args, list(map(Tensor, outputs, program.output_types))).proto
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fad")


def _lowered(traced: Program) -> Program:
    program = simplify(traced)
    for _ in range(_ROUNDS):
        program = decompose(program, has_nodes, rules_of)
        lacking = [e for e in all_equations(program) if control_params(e) is None and not has_nodes(e)]
        if not lacking:
            return program
    # The state that a draw or a callback loads comes first, but says less than they do.
    raise _refusal(min(lacking, key=lambda e: isinstance(e.primitive, Access)), traced)


def _refusal(lacking: Equation, traced: Program) -> UnsupportedError:
    """Passes drop the lines, so the line is that of the first traced equation that is most like the one `lacking`."""
    name, types = lacking.primitive.name, [x.type for x in lacking.inputs]
    alike = [e for e in all_equations(remove_dead_code(traced)) if e.primitive is lacking.primitive and e.origin]
    origin = min(alike, key=lambda e: [x.type for x in e.inputs] != types, default=lacking).origin
    reason = _REASONS.get(name) or (
        f"{name}, since a model has no side effects. Do that outside the function"
        if lacking.primitive.effect
        else f"{name}({', '.join(map(str, types))}), since ONNX has no operator for it and fad no formula. Compute it "
        "outside the function, and pass in its result"
    )
    line = origin.location.describe() if isinstance(origin, Site) else origin
    return UnsupportedError(f"to_onnx cannot export {reason}", line)
