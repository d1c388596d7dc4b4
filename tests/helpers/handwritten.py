"""Programs written equation by equation, for the tests of passes that must meet an exact pattern."""

import numpy as np

from fad.core.interpreter import evaluate
from fad.core.ir import Equation, Literal, Program, Type, Var
from fad.core.primitive import PRIMITIVES


class Writer:
    """`writer.add(x, 1.0)` appends an equation. An operand that is not a variable becomes a literal."""

    def __init__(self):
        self.equations = []

    def __getattr__(self, name):
        def append(*operands, **params):
            primitive = PRIMITIVES[name.rstrip("_")]
            inputs = tuple(map(atom, operands))
            outputs = tuple(Var(t) for t in primitive.output_types([a.type for a in inputs], params))
            self.equations.append(Equation(primitive, inputs, outputs, params))
            return list(outputs) if primitive.multiple else outputs[0]

        return append


def atom(x):
    return x if isinstance(x, (Var, Literal)) else Literal(np.asarray(x))


def program_of(f, *examples):
    """The program of `f(writer, *inputs)`. An example is a variable, an array, or the shape of a float64 array."""
    types = [Type(x, np.dtype(float)) if type(x) is tuple else atom(x).type for x in examples]
    writer, inputs = Writer(), [Var(t) for t in types]
    outputs = f(writer, *inputs)
    program = Program(inputs, writer.equations, [*map(atom, outputs if isinstance(outputs, list) else [outputs])])
    program.check()
    return program


def interpret(program, *args):
    with np.errstate(all="ignore"):
        return evaluate(program, args)


def names(program):
    return [equation.primitive.name for equation in program.equations]


def assert_same(got, want):
    """Equal types, NaNs and infinities, and finite values that differ only by rounding."""
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in want]
    for x, y in zip(got, want):
        np.testing.assert_allclose(x, y, rtol=30 * np.finfo(y.dtype).eps if y.dtype.kind in "fc" else 0)


class RandomProgram:
    """Views, updates and control flow over shared arrays of small whole numbers, on which arithmetic is exact."""

    def __init__(self, rng, writer, inputs, depth=0):
        self.rng, self.w, self.values, self.depth = rng, writer, list(inputs), depth
        moves = [self.arithmetic] * 3 + [self.movement, self.update] * 2 + [self.reduction, self.product]
        moves += [self.scan, self.loop, self.branch] if depth < 2 else []
        for _ in range(rng.integers(2, 14 if depth == 0 else 6)):
            self.values += self.pick(moves)(self.recent())

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def recent(self):
        return self.pick(self.values[-3:] if self.rng.random() < 0.6 else self.values)

    def shaped(self, shape):
        same = [v for v in self.values if v.type.shape == shape]
        if same and self.rng.random() < 0.9:
            return self.pick(same[-3:])
        source = self.rng.integers(-2, 3, [self.pick([1, n, n]) for n in shape]).astype(float)
        return self.w.broadcast(source, shape=shape)

    def axes(self, x):
        return tuple(axis for axis in range(x.type.ndim) if self.rng.random() < 0.5)

    def window(self, x):
        def entry(n):
            return self.pick([range(n), range(n)[::-1], range(n)[1:], range(n)[:-1], range(n)[::2], *range(n)[-1:]])

        return tuple(map(entry, x.type.shape))

    def arithmetic(self, x):
        y = self.pick([self.shaped(x.type.shape), self.shaped(x.type.shape[1:]), self.pick([0.0, 1.0, -1.0, 2.0])])
        name = self.pick(["add", "subtract", "maximum", "multiply", "scale", "scale", "where", "negative"])
        if name == "where":
            return [self.w.where(self.w.less(x, y), x, self.shaped(x.type.shape))]
        return [self.w.negative(x) if name == "negative" else getattr(self.w, name)(x, y)]

    def movement(self, x):
        shape, w = x.type.shape, self.w
        options = [
            lambda: w.transpose(x, axes=tuple(self.rng.permutation(len(shape)).tolist())),
            lambda: w.reshape(x, shape=self.pick([shape[::-1], (x.type.size,), (*shape, 1)])),
            lambda: w.broadcast(x, shape=(2, *shape)),
            lambda: w.slice(x, index=self.window(x)),
            lambda: w.embed(x, index=tuple(range(1, n + 1) for n in shape), shape=tuple(n + 2 for n in shape)),
        ]
        if shape and shape[-1] > 2:
            options += [
                lambda: w.roll(x, shift=2, axis=len(shape) - 1),
                lambda: w.concatenate(x, self.shaped(shape), axis=0),
            ]
        return [self.pick(options)() if len(shape) < 5 else x]

    def update(self, x):
        if x.type.size and x.type.shape and self.rng.random() < 0.4:
            axis = self.pick([0, x.type.ndim - 1])
            n = x.type.shape[axis]
            index = self.rng.integers(-n, n, self.pick([(), (3,), (n,)]))
            self.values.append(read := self.w.gather(x, index, axes=(axis,)))
            write = self.pick([self.w.scatter, self.w.scatter_add])
            return [write(x, self.shaped(read.type.shape), index, axes=(axis,))]
        index = self.window(x)
        self.values.append(read := self.w.slice(x, index=index))
        return [self.pick([self.w.set_slice, self.w.add_slice])(x, self.shaped(read.type.shape), index=index)]

    def reduction(self, x):
        return [self.pick([self.w.sum, self.w.max] if x.type.size else [self.w.sum])(x, axes=self.axes(x))]

    def product(self, x):
        if not x.type.shape or x.type.size > 5000:
            return [self.w.sum(self.w.multiply(x, self.shaped(x.type.shape)), axes=self.axes(x))]
        if x.type.ndim == 2 and self.rng.random() < 0.5:
            rows = self.w.reshape(x, shape=(x.type.shape[0], 1, x.type.shape[1]))
            return [self.w.subtract(rows, self.w.slice(x, index=(range(x.type.shape[0])[:20], range(x.type.shape[1]))))]
        return [self.w.matmul(x, self.shaped((x.type.shape[-1], *self.pick([(), (1,), (3,)]))))]

    def nested(self, inputs, results):
        def body(writer, *variables):
            inner = RandomProgram(self.rng, writer, variables, self.depth + 1)
            return [inner.shaped(v.type.shape) for v in results]

        return program_of(body, *inputs)

    def scan(self, x):
        const, carry, row = self.recent(), [x, self.recent()], self.recent()
        xs = self.w.multiply(row, np.arange(3.0).reshape(3, *[1] * row.type.ndim))
        body = self.nested([const, *carry, row], [*carry, self.pick([x, row])])
        reverse = self.pick([False, True])
        return self.w.scan(const, *carry, xs, body=body, length=3, reverse=reverse, n_consts=1, n_carry=2)

    def loop(self, x):
        const, carry = self.recent(), [x, self.recent()]
        step = self.nested([const, *carry], carry)
        count = Var(atom(0).type)
        test = program_of(lambda w, *inputs: w.less(inputs[-1], 2), const, *carry, count)
        counter = Writer()
        following = counter.add(count, 1)
        body = Program([*step.inputs, count], [*step.equations, *counter.equations], [*step.outputs, following])
        return self.w.while_(const, *carry, self.pick([0, 1, 2]), test=test, body=body, n_consts=1)[:-1]

    def branch(self, x):
        operands = [x, self.recent()]
        predicate = self.w.less(self.w.sum(x, axes=tuple(range(x.type.ndim))), 0.0)
        return self.w.cond(predicate, *operands, branches=tuple(self.nested(operands, operands) for _ in range(2)))


def random_case(seed):
    """A program and its arguments, some of which hold NaN and infinity."""
    rng = np.random.default_rng(seed)
    shape = [(5,), (3, 4), (700,), (25, 25), (80, 3), (1100, 4), (4, 70, 16), (0, 3)][seed % 8]
    args = [rng.integers(-2, 3, s).astype(float) for s in (shape, shape, shape[1:])]
    if rng.random() < 0.3 and args[0].size:
        args[0].flat[rng.integers(args[0].size, size=2)] = rng.choice([np.nan, np.inf, -np.inf], 2)

    def f(writer, *inputs):
        random = RandomProgram(rng, writer, inputs)
        return [random.values[-1], random.recent(), random.recent()]

    return program_of(f, *args), [x[()] for x in args]
