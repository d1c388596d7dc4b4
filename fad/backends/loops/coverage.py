"""Which equations a target computes in kernels. The others are decomposed if they can be, and are calls otherwise."""

from __future__ import annotations

from collections.abc import Callable

from fad.backends.loops.lowering import Block, Target
from fad.backends.loops.plan import Buffer
from fad.core.ir import Equation, Program, Var


def kernel_test(target: Target) -> Callable[[Equation], bool]:
    """The target's `has_kernel`. It lowers the equation alone, so it cannot disagree with the lowering."""

    def lowers_without_calls(equation: Equation) -> bool:
        inputs = [x for x in dict.fromkeys(equation.inputs) if isinstance(x, Var)]
        program = Program(inputs, [equation], equation.outputs)
        block = Block(target, program)
        block.run(program, [block.source(Buffer(x.type.size, x.type.dtype), x.type.shape) for x in inputs])
        return not block.uses_host

    elementwise: dict[tuple[object, ...], bool] = {}  # for these, the dtypes decide

    def has_kernel(equation: Equation) -> bool:
        if not equation.primitive.elementwise or not equation.outputs[0].type.size:
            return lowers_without_calls(equation)
        key = (equation.primitive, *[x.type.dtype for x in (*equation.inputs, *equation.outputs)])
        if key not in elementwise:
            elementwise[key] = lowers_without_calls(equation)
        return elementwise[key]

    return has_kernel
