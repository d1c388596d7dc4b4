"""What a program leaves to NumPy on the llvm back end."""

from fad.backends.llvm import TARGET, has_kernel
from fad.backends.loops import make_plan
from fad.backends.loops.plan import HostCall, walk
from fad.backends.passes import simplify
from fad.backends.passes.decomposing import decompose


def host_calls(program):
    steps = walk(make_plan(decompose(simplify(program), has_kernel), TARGET).steps)
    return [step.equation.primitive.name for step in steps if isinstance(step, HostCall) and not step.rare]
