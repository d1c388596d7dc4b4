"""Fuses a program into loop nests and plans their memory, for any target. docs/internals/compiler.md is the tour."""

from __future__ import annotations

from fad.backends.loops.chunks import cut_into_chunks
from fad.backends.loops.lowering import Block, Target
from fad.backends.loops.memory import place
from fad.backends.loops.plan import (
    Branch,
    Buffer,
    HostCall,
    Kernel,
    LibraryCall,
    Plan,
    Step,
    While,
    blocks_of,
    rewrite_kernels,
)
from fad.backends.loops.schedule import schedule
from fad.core.ir import Program
from fad.core.notes import Notes, current_notes


def lower(program: Program, target: Target) -> tuple[list[Buffer], list[Step], list[Buffer]]:
    """The inputs, the fused steps and the outputs, before anything is tuned, cut or placed."""
    inputs = [Buffer(type.size, type.dtype) for type in program.input_types]
    outputs = [Buffer(type.size, type.dtype) for type in program.output_types]
    block = Block(target, program)
    sources = [block.source(buffer, v.type.shape) for buffer, v in zip(inputs, program.inputs)]
    return inputs, schedule(block, block.run(program, sources), outputs), outputs


def _note_steps(notes: Notes, steps: list[Step], loop: While | None) -> None:
    for step in steps:
        if isinstance(step, HostCall) and not step.rare:
            notes.on_host(step.equation, loop is not None)
        elif isinstance(step, LibraryCall):
            notes.steps[f"native {step.name} call"] += 1
        elif isinstance(step, Kernel | While):
            notes.steps["fused kernel" if isinstance(step, Kernel) else "loop"] += 1
        # The second half of a body that was unrolled for double buffering repeats the first.
        if not (isinstance(step, Branch) and loop is not None and step.flag is loop.flag):
            for block in blocks_of(step):
                _note_steps(notes, block, step if isinstance(step, While) else loop)


def make_plan(program: Program, target: Target) -> Plan:
    inputs, steps, outputs = lower(program, target)
    rewrite_kernels(steps, target.tune)
    cut_into_chunks(steps)
    if (notes := current_notes.get()) is not None:
        notes.steps.clear()
        _note_steps(notes, steps, None)
    return Plan(inputs, steps, outputs, place(steps, set(inputs), dict.fromkeys(outputs)))
