"""`einsum`, as a sequence of matrix products."""

from __future__ import annotations

import functools
import operator
import string
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fad.array.layout import UNKNOWN, set_order
from fad.array.operands import check_cast, converted, operand
from fad.array.views import assign, view
from fad.core.arrays import Array
from fad.core.overrides import implements
from fad.core.tracing import Tracer
from fad.core.values import as_result
from fad.overrides.numpy.arguments import Casting
from fad.overrides.numpy.products import grouped
from fad.primitives.elementwise import where
from fad.primitives.linalg.stacks import diagonal_of
from fad.primitives.movement import Shape, permuted, reshaped, sum_
from fad.primitives.products import matmul
from fad.primitives.reductions import any_

Labels = tuple[int, ...]  # a letter's place in _LETTERS, or a negative number for an axis of the ellipsis
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_FEW = 5  # up to this many operands, every order of contraction is tried
_SMALL = 16  # up to this many multiplications per matrix of a stack, a multiply and a sum cost less than matmul


class _Term(NamedTuple):
    x: Array
    labels: Labels


def _from_sublists(args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    def letter(label: Any) -> str:
        if label is not Ellipsis and not 0 <= operator.index(label) < len(_LETTERS):
            raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
        return "..." if label is Ellipsis else _LETTERS[label]

    end = len(args) // 2 * 2
    inputs = ",".join("".join(map(letter, labels)) for labels in args[1:end:2])
    return inputs + "".join("->" + "".join(map(letter, labels)) for labels in args[end:]), args[:end:2]


def _labels(text: str, ellipsis_axes: int) -> Labels:
    before, dots, after = text.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"invalid subscripts {text!r} in einstein sum: use letters, and at most one ellipsis")
    return (*map(_LETTERS.index, before), *range(-ellipsis_axes if dots else 0, 0), *map(_LETTERS.index, after))


@functools.lru_cache(maxsize=256)
def _parsed(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[Labels], Labels, dict[int, int]]:
    """The labels of each operand and of the result, and the length that each label stands for."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(shapes):
        raise ValueError(f"the subscripts {subscripts!r} are for {len(texts)} operands, but there are {len(shapes)}")
    inputs, lengths = [], dict[int, int]()
    for text, shape in zip(texts, shapes, strict=True):
        inputs.append(_labels(text, len(shape) - len(text.replace("...", ""))))
        if len(inputs[-1]) != len(shape):
            raise ValueError(f"the subscripts {text!r} do not fit an operand of shape {shape}")
        own: dict[int, int] = {}
        for label, n in zip(inputs[-1], shape, strict=True):
            if own.setdefault(label, n) != n or (n != 1 and lengths.get(label, 1) not in (1, n)):
                raise ValueError(f"operands could not be broadcast together: {subscripts!r} with shapes {shapes}")
            lengths[label] = lengths.get(label, 1) if n == 1 else n
    every, stacked = [label for labels in inputs for label in labels], sum(label < 0 for label in lengths)
    if not arrow:
        return inputs, tuple(sorted(label for label in lengths if label < 0 or every.count(label) == 1)), lengths
    output = _labels(right, stacked)
    if len(set(output)) < len(output) or not set(output) <= set(lengths):
        raise ValueError(f"each output subscript of {subscripts!r} must appear once, and in some input")
    if stacked and "..." not in right:
        raise ValueError(f"the output of {subscripts!r} has no ellipsis for the operands' extra dimensions")
    return inputs, output, lengths


def _diagonals(x: Array, labels: Labels) -> _Term:
    """The term with a diagonal taken for each repeated label, so that each label occurs once."""
    while (twice := next((label for label in labels if labels.count(label) > 1), None)) is not None:
        pair = [axis for axis, label in enumerate(labels) if label == twice][:2]
        rest = [axis for axis in range(len(labels)) if axis not in pair]
        x, labels = diagonal_of(permuted(x, rest + pair)), (*[labels[axis] for axis in rest], twice)
    return _Term(x, labels)


def _summed(term: _Term, kept: Iterable[int]) -> _Term:
    """The term summed over the labels that are not `kept`."""
    x, labels, kept = *term, set(kept)
    axes = tuple([axis for axis, label in enumerate(labels) if label not in kept])
    if not axes:
        return term
    return _Term((any_ if x.dtype.kind == "b" else sum_)(x, axes=axes), tuple([i for i in labels if i in kept]))


def _squeezed(term: _Term) -> _Term:
    """The term without its axes of length 1. Such an axis broadcasts, which is the same as lacking its label."""
    labels = tuple([label for label, n in zip(term.labels, term.x.shape, strict=True) if n != 1])
    return _Term(reshaped(term.x, tuple([n for n in term.x.shape if n != 1])), labels)


def _arranged(term: _Term, labels: Sequence[int]) -> Array:
    """The array with an axis for each of `labels`, of length 1 for those that the term lacks."""
    x = permuted(term.x, [term.labels.index(label) for label in labels if label in term.labels])
    return reshaped(x, tuple([term.x.shape[term.labels.index(i)] if i in term.labels else 1 for i in labels]))


def _contracted(a: _Term, b: _Term, needed: set[int], lengths: dict[int, int]) -> _Term:
    a, b = _summed(a, needed.union(b.labels)), _summed(b, needed.union(a.labels))
    stack = [i for i in a.labels if i in b.labels and i in needed]
    inner = [i for i in a.labels if i in b.labels and i not in needed]
    rows, columns = [i for i in a.labels if i not in b.labels], [i for i in b.labels if i not in a.labels]
    labels, work = (*stack, *rows, *columns), np.prod([lengths[i] for i in (*rows, *inner, *columns)])
    if not inner or (stack and (work <= _SMALL or not (rows or columns))):
        every = (*a.labels, *columns) if a.x.size >= b.x.size else (*b.labels, *rows)
        return _summed(_Term(_arranged(a, every) * _arranged(b, every), every), labels)

    def matrices(term: _Term, *groups: list[int]) -> Array:
        return grouped(term.x, *[[term.labels.index(i) for i in group] for group in groups if group or stack])

    product = matmul(matrices(a, stack, rows, inner), matrices(b, stack, inner, columns))
    return _Term(reshaped(product, tuple([lengths[i] for i in labels])), labels)


@functools.lru_cache(maxsize=256)
def _path(inputs: tuple[Labels, ...], shapes: tuple[Shape, ...], output: Labels) -> list[Sequence[int]]:
    """NumPy's order of contraction, with no limit on memory, which would leave several operands to one step."""
    names = {label: n for n, label in enumerate({label for labels in inputs for label in labels})}
    if len(inputs) < 3 or len(names) > len(_LETTERS):
        return [range(len(inputs))]
    args: list[Any] = []
    for labels, shape in zip(inputs, shapes, strict=True):
        args += [np.broadcast_to(0.0, shape), [names[label] for label in labels]]
    search: Any = ("optimal" if len(inputs) <= _FEW else "greedy", 2**62)
    return np.einsum_path(*args, [names[label] for label in output if label in names], optimize=search)[0][1:]


def _product(terms: list[_Term], output: Labels, lengths: dict[int, int], path: Sequence[Sequence[int]]) -> Array:
    for step in path:
        chosen, terms = [terms[i] for i in step], [term for i, term in enumerate(terms) if i not in step]
        while len(chosen) > 1:
            a, b, *chosen = chosen
            needed = set(output).union(*[term.labels for term in terms + chosen])
            chosen.insert(0, _contracted(a, b, needed, lengths))
        terms += chosen
    if len(terms) != 1:
        raise ValueError(f"the path given to einsum leaves {len(terms)} operands, not one")
    return _arranged(_summed(terms[0], output), output)


def _as_view(x: Array, labels: Labels, output: Labels) -> Array:
    """The einsum of one operand with nothing to sum. NumPy returns a view, which is writable even for a diagonal."""

    def write(parent: Tracer, new: Array) -> None:
        firsts = list(dict.fromkeys(labels))
        shape = tuple([n if labels.index(labels[axis]) == axis else 1 for axis, n in enumerate(x.shape)])
        grid = np.indices(x.shape, sparse=True)
        on = functools.reduce(operator.and_, [g == grid[labels.index(i)] for g, i in zip(grid, labels, strict=True)])
        assign(parent, where(on, reshaped(_arranged(_Term(new, output), firsts), shape), parent))

    if len(labels) == len(output):
        return np.transpose(x, [labels.index(label) for label in output])
    return view(x, lambda parent: _arranged(_diagonals(parent, labels), output), write)


@implements(np.einsum, aliases=True)
def einsum(
    *args: Any, dtype: DTypeLike | None = None, order: str = "K", casting: Casting = "safe", optimize: Any = False
) -> Array:
    """The order of the products is always optimised, unless `optimize` spells one out."""
    subscripts, given = (args[0], args[1:]) if isinstance(args[0], str) else _from_sublists(args)
    xs = [operand(x) for x in given]
    inputs, output, lengths = _parsed(subscripts, tuple([x.shape for x in xs]))
    if len(xs) == 1 and output and len(output) == len(lengths) and dtype is None:
        return _as_view(xs[0], inputs[0], output)
    dtype = np.result_type(*[x.dtype for x in xs]) if dtype is None else np.dtype(dtype)
    for x in xs:
        check_cast(x.dtype, dtype, casting)
    terms = [_squeezed(_diagonals(converted(x, dtype), labels)) for x, labels in zip(xs, inputs, strict=True)]
    if isinstance(optimize, list | tuple) and optimize[0] == "einsum_path":
        path = optimize[1:]
    else:
        path = _path(tuple([term.labels for term in terms]), tuple([term.x.shape for term in terms]), output)
    result = as_result(_product(terms, output, lengths, path))
    if type(result) is Tracer and len(output) > 1:
        result._layout = UNKNOWN  # NumPy's follows the operands' strides and the path
        if order.upper() in "CF":
            result._layout = None
            set_order(result, order, result)
    return result


@implements(np.einsum_path)
def einsum_path(*args: Any, **options: Any) -> Any:
    return np.einsum_path(*[np.broadcast_to(0.0, x.shape) if type(x) is Tracer else x for x in args], **options)
