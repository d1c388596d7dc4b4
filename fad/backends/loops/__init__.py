"""Fuses a program into loop nests and plans their memory, for any target. docs/internals/compiler.md is the tour."""

from __future__ import annotations

from fad.backends.loops.chunks import cut_into_chunks
from fad.backends.loops.lowering import Block, Target
from fad.backends.loops.memory import place
from fad.backends.loops.plan import Buffer, Plan, Step, rewrite_kernels
from fad.backends.loops.schedule import schedule
from fad.core.ir import Program


def lower(program: Program, target: Target) -> tuple[list[Buffer], list[Step], list[Buffer]]:
    """The inputs, the fused steps and the outputs, before anything is tuned, cut or placed."""
    inputs = [Buffer(type.size, type.dtype) for type in program.input_types]
    outputs = [Buffer(type.size, type.dtype) for type in program.output_types]
    block = Block(target, program)
    sources = [block.source(buffer, v.type.shape) for buffer, v in zip(inputs, program.inputs)]
    return inputs, schedule(block, block.run(program, sources), outputs), outputs


def make_plan(program: Program, target: Target) -> Plan:
    inputs, steps, outputs = lower(program, target)
    rewrite_kernels(steps, target.tune)
    rewrite_kernels(steps, cut_into_chunks)
    return Plan(inputs, steps, outputs, place(steps, set(inputs), dict.fromkeys(outputs)))
