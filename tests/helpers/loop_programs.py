"""Random functions made of loop nests, with branches, jumps, aliases and side effects."""

import random

PRELUDE = """
import io
import itertools

import numpy as np

N = 24
DATA = np.sin(np.arange(N) * 0.7)
RATES = [0.1 + 0.03 * i for i in range(N)]
PAIRS = [(i, (7 * i) % N) for i in range(N)]


class State:
    def __init__(self, s, z):
        self.s, self.z, self.calls = s, z, 0

    def advance(self, x):
        self.calls += 1
        self.s = 0.5 * self.s + np.sin(x)
        if self.s > 0.4:
            self.z[1:] = 0.9 * self.z[:-1]
        return self.s


def limited(x):
    if x > 0.3:
        return 0.3 + 0.1 * (x - 0.3)
    if x < -0.5:
        return -0.5
    return x


def shrink(array, factor):
    array *= factor


def f(x):
    a, b, k, c = x[0], 0, 1, 0.5
    u, v = x[1] * DATA + x[2], np.zeros(N)
    w, head = np.cos(u), u[:3]
    log, table, state = [x[0]], {"p": 0.0, "q": x[1]}, State(x[2], u * 0.5)
    text, ticks = io.StringIO(), itertools.count()

    def bump(amount):
        nonlocal c
        c = 0.9 * c + 0.1 * amount

"""
EPILOGUE = """
    total = a + b + 0.01 * k + c + u @ DATA + v.sum() + np.sin(w).sum() + table["p"] - table["q"]
    total = total + state.s + state.z[-1] + 0.01 * state.calls + np.mean(np.array(log)) + 0.01 * len(log)
    return total + 0.01 * (len(text.getvalue()) + next(ticks))
"""


class LoopProgram:
    def __init__(self, seed):
        self._random, self._names = random.Random(seed), iter(range(1000))
        body = [line for _ in range(self._random.randint(1, 2)) for line in self._loop([], [], 0)]
        body += self._block([], [], 2, False)
        ending = EPILOGUE.replace("u @ DATA", "u @ DATA + head[1]") if self._random.random() < 0.3 else EPILOGUE
        self.source = PRELUDE + "\n".join("    " + line for line in body) + ending

    def _pick(self, *options):
        return self._random.choice(options)

    def _index(self, counters):
        i = self._pick(*counters, *counters, "k % N", "3")
        return self._pick(i, i, f"{i} - 1", f"({i} + 5) % N")

    def _term(self, counters, items):
        i, array = self._index(counters), self._pick("u", "v", "w", "state.z", "DATA")
        return self._pick(
            *["a", "b", "c", "x[0]", "x[1]", "state.s", 'table["p"]', "log[-1]", *items, *items],
            *[f"{array}[{i}]"] * 5,
            *[f"RATES[{i}]", f"0.1 * ({i})", f"0.1 * {array}[: {i}].sum()", f"0.1 * np.dot(u[{i} :], {array}[{i} :])"],
            *[f"np.sum({array}[w > a - 0.123]) / N", f"{array}[{i} :].max()", f"limited({array}[{i}])"],
            *["max(a, b - 0.0123)", f"(a if u[{i}] > 0.111 else 0)", f"sum(r * {array}[2] for r in RATES) / N"],
        )

    def _number(self, counters, items):
        return f"np.sin({self._term(counters, items)} + 0.3) * 0.7 + 0.1 * np.cos({self._term(counters, items)})"

    def _condition(self, counters, items):
        data = f"{self._term(counters, items)} > {self._random.uniform(-0.4, 0.6):.4f}"
        i = self._index(counters)
        other = self._pick(f"({i}) % 3 == 0", f"{i} < 11", f"-0.21 < u[{i}] < 0.37", "k > 4")
        return self._pick(data, data, other, f"{data} and {other}", f"not ({other}) or {data}")

    def _simple(self, counters, items):
        number, i = self._number(counters, items), self._index(counters)
        array = self._pick("u", "v", "w", "state.z")
        common = [
            *[f"a = {number}", f"b = 0.5 * b + {number}", f"b += 0.1 * ({number})", "k += 1", f"bump({number})"],
            *[f"{array}[{i}] = {number}", f"{array}[{i}] += 0.1 * ({number})", f"state.advance({number})"],
            *[f"{array}[: {i}] *= 0.95", f"w = np.sin(w + {number})", f"v = 0.5 * u + {number}", "shrink(w, 0.97)"],
            *[f'table["{self._pick("p", "q")}"] = {number}', "v[:] = 0.9 * u[::-1]", "u, v = v, u", "a, b = b, a"],
            *[f"log.append({number})", f"u[u > {number}] = 0.25", f"v[{i} :] -= 0.01 * u[{i} :]", "u *= 0.99"],
        ]
        rare = [
            *["w = u", "state.z = v", "head[0] = a", "v = u[::-1]", "u = u.copy()", "w, v = v, w", "head = w[1:4]"],
            *[
                'text.write("x")',
                "a = a + 0.001 * next(ticks)",
                f"log[0] = {number}",
                "b = 0",
                "log.pop(); log.append(a)",
            ],
        ]
        return [self._pick(*(rare if self._random.random() < 0.1 else common))]

    def _block(self, counters, items, depth, in_loop):
        lines = []
        for _ in range(self._random.randint(1, 3)):
            choice = self._random.random()
            if choice < 0.15 and depth < 2:
                lines += self._loop(counters, items, depth)
            elif choice < 0.4 and depth < 4:
                lines += self._branch(counters, items, depth, in_loop)
            else:
                lines += self._simple(counters, items)
        return lines

    def _branch(self, counters, items, depth, in_loop):
        lines = [f"if {self._condition(counters, items)}:"]
        if in_loop and self._random.random() < 0.3:
            return [*lines, "    " + self._pick("continue", "continue", "break", "break", "return a * u[2] + b")]
        lines += ["    " + line for line in self._block(counters, items, depth + 2, in_loop)]
        for word in self._pick([], ["else"], [f"elif {self._condition(counters, items)}", "else"]):
            lines += [f"{word}:", *["    " + line for line in self._simple(counters, items)]]
        return lines

    def _loop(self, counters, items, depth):
        number = next(self._names)
        i, y = f"i{number}", f"y{number}"
        outer = self._pick(*counters) if counters else "N - 2"
        header, new_counters, new_items = self._pick(
            *[([f"for {i} in range({self._pick('N', '1, N', 'N - 1, 0, -1', '3', outer)}):"], [i], [])] * 4,
            ([f"for {i} in range({outer}, N, 2):"], [i], []),
            ([f"for {y} in {self._pick('DATA', 'RATES', 'u', 'reversed(RATES)', f'w[: {outer}]')}:"], [], [y]),
            ([f"for {i}, {y} in enumerate({self._pick('DATA', 'w', 'RATES')}):"], [i], [y]),
            ([f"for {y}, ({i}, _) in zip(u, PAIRS):"], [i], [y]),
            ([f"{i} = 0", f"while {i} < N - 1:", f"    {i} += 1"], [i], []),
            ([f"{y} = 2.0", f"while {y} > 0.1:", f"    {y} *= 0.6 + 0.2 * np.sin(a)"], [], [y]),
        )
        body = self._block([*counters, *new_counters], [*items, *new_items], depth + 1, True)
        ending = ["else:", "    a = a * 0.5"] if self._random.random() < 0.15 else []
        return [*header, *["    " + line for line in body], *ending]
