"""The CPU time that `jit` takes over the gradients of unrolled Python loops: on the first call, and on later ones.

python -m benchmarks.long_programs [OPERATIONS]      100,000 unless given
"""

import sys
import time

import numpy as np

import fad


def chain(operations, shape=()):
    def f(x):
        for _ in range(operations // 2):
            x = np.sin(x) + 0.1
        return np.sum(x)

    return f, np.ones(shape)


def vector_chain(operations):
    return chain(operations, (3,))


def element_writes(operations):
    def f(x):
        y = np.zeros(len(x))
        for i in range(1, len(x)):
            y[i] = 0.5 * y[i - 1] + x[i] ** 2
        return np.sum(y**2)

    return f, np.linspace(0, 1, operations // 6)


def runge_kutta(operations):
    def f(p):
        def rate(y):
            return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

        y, path = np.ones(2), []
        for _ in range(operations // 94):
            k1 = rate(y)
            k2 = rate(y + 0.005 * k1)
            k3 = rate(y + 0.005 * k2)
            k4 = rate(y + 0.01 * k3)
            y = y + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            path.append(y)
        return np.sum(np.stack(path) ** 2)

    return f, np.array([1.5, 1.0, 1.0, 3.0])


def recurrent_network(operations):
    inputs = np.random.default_rng(0).normal(size=(operations // 7, 16))

    def f(weights):
        state, loss = np.zeros(16), 0.0
        for row in inputs:
            state = np.tanh(weights.T @ state + row)
            loss += np.sum(state**2)
        return loss

    return f, np.eye(16) / 2


def nested_loops(operations):
    n = round((operations / 9) ** 0.5) + 1

    def f(cost):
        table = np.zeros((n, n))
        for i in range(1, n):
            for j in range(1, n):
                table[i, j] = cost[i, j] ** 2 + np.logaddexp(table[i - 1, j], table[i, j - 1]) / 2
        return table[-1, -1]

    return f, np.random.default_rng(0).random((n, n))


def irregular(operations):
    """No sequence of operations repeats, so there is nothing to roll up."""
    functions = np.random.default_rng(0).choice([np.sin, np.cos, np.tanh], operations // 2)

    def f(x):
        for function in functions:
            x = function(x) + 0.1
        return x

    return f, 1.0


PROGRAMS = [chain, vector_chain, element_writes, runge_kutta, recurrent_network, nested_loops, irregular]


def seconds(f, x):
    start = time.process_time()
    f(x)
    return time.process_time() - start


def main(operations=100_000):
    fad.jit(fad.grad(np.sin))(1.0)  # loads the compiler
    for make in PROGRAMS:
        f, x = make(operations)
        gradient = fad.jit(fad.grad(f))
        first, later = seconds(gradient, x), min(seconds(gradient, x) for _ in range(20))
        print(f"{make.__name__:20}{first:7.2f} s{later * 1e3:9.3f} ms", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
