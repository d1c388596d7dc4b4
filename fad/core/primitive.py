"""A `Primitive` is one of the operations that programs are made of, together with its rules for each transform."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.errors import Rerun
from fad.core.ir import Type
from fad.core.nans import has_nan
from fad.core.overrides import load_overrides
from fad.core.tracing import bind

Params = Mapping[str, Any]
"""The static parameters of an equation, such as the axes of a sum."""

Rule = Callable[..., Any]

Flags = tuple[bool, ...]
"""One boolean for each operand or result."""

PRIMITIVES: dict[str, Primitive] = {}
"""Every primitive by its name, which is how a pickle refers to it."""

FAILURES = (np.linalg.LinAlgError, IndexError, FloatingPointError, OverflowError, ZeroDivisionError, Rerun)
"""The errors that a primitive raises depending on its operands' values. User code may rely on catching them."""


@np.errstate(all="ignore")
def _quietly(rule: Rule, *args: Any) -> Any:
    """Call a rule with NumPy's warnings off: the user did not write the operations that cause them."""
    return rule(*args)


class Primitive:
    """An operation. This base class has no derivative, as for `argmax`; see `fad.primitives.rules` for those that do.

    - `impl(*arrays, **params)` computes it with NumPy.
    - `abstract(*types, **params)` gives the `Type` of the result.
    - `batch(size, mapped, *args, **params)` is its rule for `vmap`. The batch axis comes first on each operand that
      is `mapped`, and on the result.

    A tangent or cotangent that is `None` is zero. In `jvp` and `vjp`, an operand or result that `needs` did not ask for
    may be replaced by its `Type`.
    """

    elementwise = False
    multiple = False
    differentiable = False
    effect = False
    """Whether it has a side effect, and so must run even if nothing reads its results."""

    vjp: Rule | None = None
    """`vjp(g, needs_grad, out, args, params)` gives a cotangent for each operand. Without it, `jvp` is transposed."""

    decompositions: tuple[Rule, ...] = ()
    """Ways to compute it from other primitives, for a target that has no kernel for it. See `decomposes`."""

    def __init__(
        self, name: str, impl: Rule, abstract: Rule, batch: Rule | None = None, *, multiple: bool = False
    ) -> None:
        """With `multiple`, the primitive returns a list of results."""
        if name in PRIMITIVES:
            raise ValueError(f"there is already a primitive named {name}")
        self.name, self.impl, self.abstract, self.batch, self.multiple = name, impl, abstract, batch, multiple
        self.recorded_as: Primitive = self  # for an in-place variant, the pure primitive that is staged
        PRIMITIVES[name] = self

    def __call__(self, *args: ArrayLike, **params: Any) -> Any:
        return bind(self, args, params)

    def output_types(self, types: Sequence[Type], params: Params) -> list[Type]:
        result = self.abstract(*types, **params)
        return list(result) if self.multiple else [result]

    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        """The residuals of reverse mode: which operands the derivative reads, and whether it reads the result."""
        return (True,) * len(needs_grad), True

    def active(self, needs_grad: Flags, params: Params) -> Sequence[bool] | None:
        """Which results depend on the operands marked in `needs_grad`. `None` means all the floating-point ones."""
        return None

    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Any], params: Params) -> Any:
        """The tangent of the result `out`."""
        raise NotImplementedError

    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None], params: Params) -> tuple[Any, Any]:
        """The result and its tangent. Override it where computing them together is cheaper."""
        out = bind(self, args, params)
        return out, _quietly(self.jvp, tangents, out, args, params)

    def record(self, args: Sequence[Array], needs_grad: Flags, params: Params) -> tuple[Any, Any]:
        """The forward pass of reverse mode, for a primitive with several results.

        Returns the results, and the residual that `vjp` later receives as `out`.
        """
        out = bind(self, args, params)
        return out, out

    def adds_to(self, params: Params) -> slice | None:
        """The operands whose cotangents `vjp` accumulates itself: it takes their sums so far as `totals=`.

        It returns those sums with its own contribution added. A loop or a branch can then add a sparse cotangent in
        place, where it would otherwise return a dense one.
        """
        return None

    def explain_nan(self, args: Sequence[Any], results: Sequence[Any]) -> str | None:
        """For `debug_nans`: a message if this call created a NaN, as opposed to propagating one."""
        return f"{self.name} made a NaN" if any(map(has_nan, results)) and not any(map(has_nan, args)) else None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def decomposes(*primitives: Primitive) -> Callable[[Rule], Rule]:
    """A decorator for `rule(*args, **params)`, which computes these primitives from others, in NumPy.

    The operands are traced and have no values, and the params must be hashable. The rule returns results of exactly
    the primitive's types, or `NotImplemented` to decline for these types and params. It is applied after all the
    transforms, so it is never differentiated or batched.
    """

    def register(rule: Rule) -> Rule:
        for primitive in primitives:
            primitive.decompositions += (rule,)
        return rule

    return register


def _named(name: str) -> Primitive:
    load_overrides()
    if name not in PRIMITIVES:  # it belongs to a part of SciPy that has not been imported
        load_overrides(everything=True)
    return PRIMITIVES[name]
