"""One forward walk that inlines, folds constants, applies the algebraic rules and merges equal equations.

The body of a loop or branch is rewritten in a nested `Scope`, which reads its parent's values directly. So constants
flow into it, loop-invariant code is hoisted, and whatever it still reads from outside becomes its operands.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from fad.backends.constants import interned
from fad.backends.passes.algebra import INDEXED, Rule, rule_for
from fad.core.ir import Atom, Equation, Literal, Program, Type, Var
from fad.core.ownership import compact
from fad.core.primitive import PRIMITIVES, Primitive
from fad.primitives.control import (
    CondParams,
    ControlParams,
    control_params,
)
from fad.primitives.linalg.compiled import NEVER_RAISE
from fad.primitives.writes import Write

#: Constants up to this size are compared by content, and may be made by folding smaller ones.
_SMALL = 1024

_COMMUTATIVE = frozenset({"add", "multiply", "scale", "equal", "not_equal"})
#: With the elementwise primitives, those that cannot fail and are worth running once ahead of a loop.
_HOISTED = frozenset({"reshape", "transpose", "slice", "roll", "concatenate", "sum", "prod", "matmul"})
_HOISTED |= {primitive.name for primitive in NEVER_RAISE}


def rewrite(program: Program, lowering: Callable[[Primitive], Rule | None] | None = None) -> Program:
    """`lowering` gives a back end's own rule for a primitive, which is tried when no shared one applies."""
    scope = Scope([rule_for] if lowering is None else [rule_for, lowering])
    inputs = scope.new_variables(program.input_types)
    outputs = scope.inline(program, inputs)
    return Program(inputs, scope.equations, outputs)


class Scope:
    """The equations of one program being written."""

    def __init__(
        self, rules: Sequence[Callable[[Primitive], Rule | None]], parent: Scope | None = None, *, is_loop: bool = False
    ) -> None:
        self.equations: list[Equation] = []
        self._rules = rules
        self._loop_parent = parent if is_loop else None
        self._variables: set[Var] = set()
        self._results: dict[Hashable, Sequence[Atom]] = {}
        self._definitions: dict[Atom, Equation] = parent._definitions if parent else {}
        self._literals: dict[Hashable, Literal] = parent._literals if parent else {}

    def new_variables(self, types: Sequence[Type]) -> list[Var]:
        variables = [Var(t) for t in types]
        self._variables.update(variables)
        return variables

    def made_by(self, name: str, atom: Atom) -> Equation | None:
        """The equation that assigns `atom`, if its primitive has this name."""
        equation = self._definitions.get(atom)
        return equation if equation is not None and equation.primitive.name == name else None

    def unbroadcast(self, atom: Atom) -> Atom:
        equation = self.made_by("broadcast", atom)
        return atom if equation is None else equation.inputs[0]

    def constant(self, value: Any) -> Atom:
        """The interned atom for this value: a literal with its broadcast axes cut to length 1, broadcast if need be."""
        stored = value
        if value.ndim and value.size:
            stored = compact(value).view()
            if stored.size <= _SMALL and stored.tobytes() == stored.flat[0].tobytes() * stored.size:
                stored = stored.flat[0]
        content = stored.tobytes() if stored.size <= _SMALL else (stored.ctypes.data, stored.strides)
        key = (stored.dtype, stored.shape, content)
        if key not in self._literals:
            if stored.ndim:
                stored.flags.writeable = False
            self._literals[key] = Literal(stored)
        literal = self._literals[key]
        return literal if stored.shape == value.shape else self.emit("broadcast", literal, shape=value.shape)

    def inline(self, program: Program, operands: Sequence[Atom]) -> list[Atom]:
        values: dict[Atom, Atom] = dict(zip(program.inputs, operands))

        def read(atoms: Sequence[Atom]) -> list[Atom]:
            return [self.constant(a.value) if isinstance(a, Literal) else values[a] for a in atoms]

        for equation in program.equations:
            primitive, inputs, params = equation.primitive, read(equation.inputs), equation.params
            types = [v.type for v in equation.outputs]
            results: Sequence[Atom]
            if "inline" in params:
                results = self.inline(params["inline"], inputs)
            elif (control := control_params(equation)) is not None:
                results = self._control_flow(primitive, inputs, control)
            elif primitive.effect or primitive.name == "barrier" or any(equation.subprograms()):
                results = self.append(primitive, inputs, params, types)
            else:
                results = self._simplified(primitive, inputs, params, types)
            values.update(zip(equation.outputs, results))
        return read(program.outputs)

    def _control_flow(self, primitive: Primitive, inputs: list[Atom], params: ControlParams) -> Sequence[Atom]:
        """Rewrite the programs of a loop or a branch. A branch on a constant is inlined."""
        is_loop, consts = not isinstance(params, CondParams), params.consts
        if not is_loop and isinstance(predicate := inputs[0], Literal):
            return self.inline(params.programs[bool(predicate.value)], inputs[consts])
        captured, programs = self.nest(params.programs, inputs[consts], is_loop=is_loop)
        operands = [*inputs[: consts.start], *captured, *inputs[consts.stop :]]
        return self.append(
            primitive, operands, params.with_programs(programs, len(captured))._asdict(), params.output_types
        )

    def emit(self, operation: Primitive | str, /, *inputs: Atom, **params: Any) -> Atom:
        """The result of a pure primitive, itself simplified."""
        primitive = PRIMITIVES[operation] if isinstance(operation, str) else operation
        types = primitive.output_types([a.type for a in inputs], params)
        return self._simplified(primitive, inputs, params, types)[0]

    def append(
        self, primitive: Primitive, inputs: Sequence[Atom], params: Mapping[str, Any], types: Sequence[Type]
    ) -> Sequence[Atom]:
        """Add an equation just as it is."""
        equation = Equation(primitive, tuple(inputs), tuple(self.new_variables(types)), params)
        self.equations.append(equation)
        self._definitions.update(dict.fromkeys(equation.outputs, equation))
        return equation.outputs

    def _simplified(
        self, primitive: Primitive, inputs: Sequence[Atom], params: Mapping[str, Any], types: Sequence[Type]
    ) -> Sequence[Atom]:
        key: Hashable = (
            primitive,
            frozenset(inputs) if primitive.name in _COMMUTATIVE else tuple(inputs),
            tuple(params.items()),
            tuple(types),
        )
        try:
            known = self._results.get(key)
        except TypeError:  # a parameter cannot be hashed, so nothing is known to be equal
            key, known = object(), None
        if known is None:
            known = self._results[key] = self._first_occurrence(primitive, inputs, params, types)
        return known

    def _first_occurrence(
        self, primitive: Primitive, inputs: Sequence[Atom], params: Mapping[str, Any], types: Sequence[Type]
    ) -> Sequence[Atom]:
        if (folded := self._fold(primitive, inputs, params, types)) is not None:
            return folded
        for lookup in self._rules:
            rule = lookup(primitive)
            if rule is not None and (result := rule(self, types[0], *inputs, **params)) is not None:
                return [result]
        if self._loop_parent and self._variables.isdisjoint(inputs) and can_hoist(primitive, types):
            return self._loop_parent._simplified(primitive, inputs, params, types)
        return self.append(primitive, inputs, params, types)

    def _fold(
        self, primitive: Primitive, inputs: Sequence[Atom], params: Mapping[str, Any], types: Sequence[Type]
    ) -> list[Atom] | None:
        """The results as constants, if the operands are constants and the results take no more room than they do."""
        if all(0 in t.shape for t in types) and primitive.name not in INDEXED:
            return [self.constant(np.empty(*t)) for t in types]
        values, stored = [], 0
        for atom in inputs:
            source = self.unbroadcast(atom)
            if not isinstance(source, Literal):
                return None
            values.append(source.value if source is atom else np.broadcast_to(source.value, atom.type.shape))
            stored += source.type.size
        # Folding each link of a chain of updates would copy the whole array each time.
        limit = _SMALL if isinstance(primitive, Write) else max(_SMALL, stored)
        if primitive.name == "broadcast" or sum(t.size for t in types) > limit:
            return None
        try:
            with np.errstate(all="ignore"):
                results = primitive.impl(*values, **params)
        except Exception:  # leave the error to run time, since the run may never get here
            return None
        arrays = map(np.asarray, results if primitive.multiple else [results])
        return [self.constant(interned(array, *values).view()) for array in arrays]

    def free_variables(self, outputs: Sequence[Atom]) -> list[Var]:
        """What this scope reads from those around it."""
        atoms = [*(a for equation in self.equations for a in equation.inputs), *outputs]
        return [a for a in dict.fromkeys(atoms) if isinstance(a, Var) and a not in self._variables]

    def close(self, captured: Sequence[Var], inputs: Sequence[Var], outputs: Sequence[Atom]) -> Program:
        """This scope as a program of its own, which takes the captured variables first."""
        renamed = {v: Var(v.type) for v in captured}

        def rename(atoms: Sequence[Any]) -> tuple[Atom, ...]:
            return tuple(renamed.get(a, a) for a in atoms)

        equations = [equation._replace(inputs=rename(equation.inputs)) for equation in self.equations]
        return Program([*renamed.values(), *inputs], equations, rename(outputs))

    def nest(
        self, programs: Sequence[Program], known: Sequence[Atom], *, is_loop: bool
    ) -> tuple[list[Var], list[Program]]:
        """Rewrite programs whose leading inputs are `known`. Returns the leading operands that they now take."""
        nested, captured = [], []
        for program in programs:
            scope = Scope(self._rules, self, is_loop=is_loop)
            inputs = scope.new_variables(program.input_types[len(known) :])
            outputs = scope.inline(program, [*known, *inputs])
            captured += scope.free_variables(outputs)
            nested.append((scope, inputs, outputs))
        captured = list(dict.fromkeys(captured))
        return captured, [scope.close(captured, inputs, outputs) for scope, inputs, outputs in nested]


def can_hoist(primitive: Primitive, types: Sequence[Type]) -> bool:
    if primitive.name == "power":
        return types[0].dtype.kind in "fc"  # an integer to a negative power raises
    return primitive.elementwise or primitive.name in _HOISTED
