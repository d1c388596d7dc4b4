"""Seeded random source text of ordinary Python: containers, classes, scalars, aliases, writes and outer state.

Each module defines `f(x, t, n)`, of an array of three floats, a float and an int, which returns a float. It writes only
to what it has made itself. Every value counts towards the result, so a lost write or a stale read shows.

In a template, each of these fields is filled in at random, wherever it appears:

    $s  a float, which may be NumPy's     $i  an int      $c  a float literal     $j  an index, from 0 to 2
    $p  a Python float                    $b  a bool      $k  an int literal      $a  a local array of three floats

`$A` is one array for the whole template, and `@@` is a name that no other template uses.
"""

import random
import re
import textwrap
from typing import NamedTuple

PRELUDE = """
import collections
import copy
import dataclasses
import functools
import math
import operator
import types

import numpy as np

Pair = collections.namedtuple("Pair", "first second")

class Box:
    gain = 0.5
    def __init__(self, v, s):
        self.v, self.s = v, s
    @property
    def head(self):
        return self.v[0] * self.gain
    @head.setter
    def head(self, value):
        self.v[0] = value
    def energy(self):
        return self.s * np.sin(self.v).sum() * self.gain
    def push(self, s):
        self.v += s
        self.s += 0.25
        return self

class Child(Box):
    gain = 0.75
    def energy(self):
        return super().energy() + self.head

class Slotted:
    __slots__ = ("v", "s")
    def __init__(self, v, s):
        self.v, self.s = v, s
    def __getitem__(self, j):
        return self.v[j]
    def __setitem__(self, j, value):
        self.v[j] = value
    def __iadd__(self, s):
        self.v += s
        return self

@dataclasses.dataclass
class Record:
    s: float
    v: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(3))

def normalise(v):
    v /= np.linalg.norm(v) + 0.5

def put(v, j, s):
    v[j] = s

def shift(v, s):
    v += s
    return v

def blend(v, w):
    v *= 0.5
    v += np.sin(w)

def shift_all(arrays, s):
    for v in arrays:
        shift(v, s)

def rebind(v, s):
    v = v + s
    v[0] = s
    return v
"""


class State(NamedTuple):
    """Something that `f` reads from outside: its definition, a float expression, and statements that change that."""

    definition: str
    read: str
    changes: list[str]


CLASSES = "class Base@@:\n rate = $c\n def get(self): return self.rate\nclass Sub@@(Base@@): pass\n@@ = Sub@@()"
CLASS_CHANGES = ["Base@@.rate = $c", "Sub@@.rate = $c", "@@.rate = $c", "@@ = Sub@@()", "@@.__class__ = Base@@"]
SPECIAL = """class Weights@@:
 w = [$c]
 def __len__(self): return len(self.w)
 def __iter__(self): return iter(self.w)
 def __mul__(self, s): return sum(self) * s
 def __call__(self, s): return self * s
 @classmethod
 def total(cls): return sum(cls.w)
@@ = Weights@@()"""
SPECIAL_CHANGES = ["@@.w.append($c)", "@@.w = [$c]", "Weights@@.w = [$c, $c]"]
ARRAY_CHANGES = ["@@[$j] = $c", "@@ *= $c", "@@ = @@[::-1]", "@@ = np.array([$c, $c, $c])"]
LIST_CHANGES = ["@@[0] = $c", "@@[-1] = $c", "@@.append($c)", "@@.reverse()"]
DICT_CHANGES = ["@@['a'] = $c", "@@['b'] = $c", "@@.pop('a', None)", "@@ = {'b': $c, 'a': $c}"]
STATES = [
    State("@@ = $c", "@@", ["@@ = $c", "@@ = $k", "@@ = np.float64($c)"]),
    State("@@ = $k", "sum([0.25] * @@)", ["@@ = $k", "@@ += 1", "@@ = True"]),
    State("@@ = True", "($c if @@ else $c)", ["@@ = not @@", "@@ = None"]),
    State("@@ = 'sin'", "getattr(math, @@)($c)", ["@@ = 'cos'", "@@ = 'tanh'"]),
    State("@@ = np.array([$c, $c, $c])", "@@[$j]", ARRAY_CHANGES),
    State("@@ = np.array([$c, $c, $c])", "(@@ @ x)", ARRAY_CHANGES),
    State("@@ = np.array([$c, $c, $c])", "shift(@@.copy(), t)[$j]", ARRAY_CHANGES),
    State("base@@ = np.ones((3, 2))\n@@ = base@@[:, 1]", "@@.dot(x)", ["base@@[$j] = $c", "base@@ += $c"]),
    State("@@ = [$c, $c]", "(@@[0] - 0.5 * @@[-1])", LIST_CHANGES),
    State("@@ = [$c, $c]", "sum(w / (j + 1) for j, w in enumerate(@@))", LIST_CHANGES),
    State("@@ = [$c, $c]", "(np.mean(@@) + len(@@))", LIST_CHANGES),
    State("@@ = [$c, $c]", "math.hypot(*@@)", LIST_CHANGES),
    State("@@ = collections.deque([$c, $c], 3)", "(max(@@) + @@[0])", [*LIST_CHANGES, "@@.rotate()"]),
    State("@@ = {'a': $c}", "@@.get('a', $c)", DICT_CHANGES),
    State("@@ = {'a': $c}", "(sum(@@.values()) + ('b' in @@))", DICT_CHANGES),
    State("@@ = {'a': $c}", "(lambda a=0.5, b=0.25: a - b)(**@@)", DICT_CHANGES),
    State("@@ = {1}", "(0.5 * sum(@@ | {2}))", ["@@.add($k)", "@@.discard(1)"]),
    State(
        "@@ = {'a': ([$c], np.ones(3))}",
        "(@@['a'][0][0] * @@['a'][1].sum())",
        ["@@['a'][0][0] = $c", "@@['a'][1][$j] = $c", "@@['a'] = ([$c], np.full(3, $c))"],
    ),
    State("@@ = Pair($c, [$c])", "(@@.first * @@.second[0])", ["@@.second[0] = $c", "@@ = @@._replace(first=$c)"]),
    State(CLASSES, "@@.rate", CLASS_CHANGES),
    State(CLASSES, "type(@@).rate", CLASS_CHANGES),
    State(CLASSES, "@@.get()", [*CLASS_CHANGES, "Sub@@.get = lambda self: $c", "@@.get = lambda: $c"]),
    State(
        "@@ = Child(np.ones(3), $c)",
        "@@.energy()",
        ["@@.s = $c", "@@.head = $c", "@@.gain = $c", "Child.gain = $c", "@@.push($c)", "@@.__class__ = Box"],
    ),
    State("@@ = [Box(np.ones(3), $c)]", "sum(b.head for b in @@)", ["@@[0].v[0] = $c", "Box.gain = $c", "@@ *= 2"]),
    State("@@ = Slotted(np.ones(3), $c)", "(@@[$j] * @@.s)", ["@@.s = $c", "@@ += $c", "@@.v = np.full(3, $c)"]),
    State("@@ = Record($c)", "dataclasses.replace(@@, v=None).s", ["@@.s = $c", "@@ = Record($c)"]),
    State("@@ = Record($c)", "dataclasses.asdict(@@)['v'].sum()", ["@@.v[$j] = $c", "@@.v = np.full(3, $c)"]),
    State("@@ = types.SimpleNamespace(a=$c)", "getattr(@@, 'b', @@.a)", ["@@.a = $c", "@@.b = $c"]),
    State("@@ = types.SimpleNamespace(a=$c)", "sum(vars(@@).values())", ["@@.a = $c", "@@.b = $c"]),
    State(
        "class Settings@@:\n def __getattr__(self, name): return self.table[name]\n@@ = Settings@@()\n"
        "@@.table = {'a': $c}",
        "@@.a",
        ["@@.table['a'] = $c", "@@.table = {'a': $c}", "@@.a = $c"],
    ),
    State(
        "def make@@(w):\n def assign(new):\n  nonlocal w\n  w = new\n return lambda s: w * s, assign\n"
        "@@, set@@ = make@@($c)",
        "@@(t)",
        ["set@@($c)", "@@, set@@ = make@@($c)"],
    ),
    State(
        "def @@(s, w=[$c], *, b=$c): return s * w[0] + b",
        "@@(t)",
        ["@@.__defaults__ = ([$c],)", "@@.__defaults__[0][0] = $c", "@@.__kwdefaults__['b'] = $c"],
    ),
    State("def @@(): return @@.w\n@@.w = $c", "@@()", ["@@.w = $c", "def @@(): return $c"]),
    State("@@ = {'g': np.sin}", "@@['g'](t)", ["@@['g'] = math.cos", "@@['g'] = lambda s: s * $c"]),
    State("w@@ = np.ones(3)\n@@ = functools.partial(np.dot, w@@)", "@@(x)", ["w@@[$j] = $c"]),
    State("w@@ = Box(np.ones(3), $c)\n@@ = w@@.energy", "@@()", ["w@@.s = $c", "w@@.gain = $c", "w@@.v[$j] = $c"]),
    State("w@@ = [$c]\ndef @@():\n yield from w@@", "sum(@@())", ["w@@.append($c)", "w@@[0] = $c"]),
    State("@@ = [0, 2]", "x[@@].sum()", ["@@[0] = $j", "@@.append($j)"]),
    State("@@ = [[$c, $c, $c]]", "(@@ @ x).sum()", ["@@[0][$j] = $c", "@@.append([$c, $c, $c])"]),
    State("@@ = [[$c], [$c]]", "(np.array(@@).sum() + (@@ == [[1], [1]]))", ["@@[0][0] = $c", "@@[:] = [[1], [1]]"]),
    State("@@ = [$c]", "sum(map(math.sin, [t] + @@))", LIST_CHANGES),
    State("@@ = {'a': $c}", "float('{}'.format(*{**@@, 'c': 1}.values()))", DICT_CHANGES),
    State("w@@ = {}\n@@ = collections.ChainMap(w@@, {'a': $c})", "@@['a']", ["w@@['a'] = $c", "@@.maps.reverse()"]),
    State("@@ = Box([$c], $c)", "copy.deepcopy(@@).head", ["@@.v[0] = $c", "@@.gain = $c", "Box.gain = $c"]),
    State("@@ = Slotted([$c], $c)", "copy.copy(@@).s", ["@@.s = $c"]),
    State("@@ = Box([$c], $c)", "operator.attrgetter('head')(@@)", ["@@.v[0] = $c", "@@.gain = $c"]),
    State("@@ = Record($c, None)", "float(@@ == Record(1, None))", ["@@.s = 1", "@@.s = $c"]),
    State("@@ = types.ModuleType('settings')\n@@.w = $c", "@@.w", ["@@.w = $c"]),
    State("@@ = w@@ = [$c]", "(w@@[0] + (@@ is w@@))", ["@@ = list(@@)", "@@ = w@@", "@@[0] = $c"]),
    State(SPECIAL, "(@@ * t)", SPECIAL_CHANGES),
    State(SPECIAL, "@@(t)", SPECIAL_CHANGES),
    State(SPECIAL, "(len(@@) + sum(@@) + ($c if @@ else 0))", [*SPECIAL_CHANGES, "@@.w = []"]),
    State(SPECIAL, "@@.total()", SPECIAL_CHANGES),
]

# The offsets in what is rounded or compared keep it away from a jump, where the last bit would decide the result.
EXPRESSIONS = {
    "s": [
        "$p", "$a[$j]", "$a[$i % 3]", "np.tanh($a @ $a)", "$a.mean()", "np.sin($s * $s)", "($s - $s)",
        "max($s, 0.61803)", "($s if $b else $s)", "(1 / (1 + $s ** 2))",
    ],
    "p": [
        "math.sin($s)", "float($s)", "($p * $p / 4)", "(($p + 0.01234) % 0.7)", "(($p + 0.01234) // 0.3 / 8)",
        "round($p + 0.001234, 1)", "($i / 4)", "($b * $p)", "(abs($p) + 1) ** 0.5", "2 ** math.cos($s)",
        "2 ** -($i % 3)", "sum([$p] * ($i % 3), 0.0)", "divmod($p + 0.01234, 0.9)[1]", "min($p, 0.41421, $i)",
        "($b and $p or $c)",
    ],
    "i": [
        "($i + $i)", "($i // 2)", "(-$i // 3)", "($i % -3)", "(($i % 3) ** 2)", "($b + $b)", "-$b",
        "round($p + 0.01234)", "int($p + 0.01234)", "math.floor($p + 0.01234)", "len([0] * ($i % 4))", "round($i / 2)",
        "($i & 3)", "len(($p,) * $b)",
    ],
    "b": [
        "bool($s > 0.31416)", "($p < 0.70711)", "($i % 2 == 0)", "(not $i)", "($b and $b)", "($b ^ $b)",
        "($i in (1, 2))", "(0 < $i <= 3)", "isinstance($i, int)", "isinstance($p, float)",
    ],
}  # fmt: skip

# A statement, and then the expressions that it makes available, each after the letter of its type.
NEW_ARRAYS = [
    ("@@ = np.zeros(3)", "a@@"),
    ("@@ = np.array([$c, $c, $c])", "a@@"),
    ("@@ = np.array([$s, $p, $c])", "a@@"),
    ("@@ = x.copy()", "a@@"),
    ("@@ = x * $s", "a@@"),
    ("@@ = np.linspace(0, 1, 3) * $c", "a@@"),
    ("@@ = np.ones((3, 3))", "a@@[0]", "a@@[:, 1]"),
    ("@@ = np.ones(5) * $s", "a@@[:3]", "a@@[2:]"),
    ("@@ = [np.ones(3) for _ in range(2)]", "a@@[0]", "a@@[1]"),
    ("@@ = [np.zeros(3)] * 2", "a@@[0]", "a@@[1]"),
    ("@@ = {'v': np.full(3, $c)}", "a@@['v']"),
    ("@@ = other@@ = np.ones(3)", "a@@", "aother@@"),
    ("@@ = np.arange(3.0)", "a@@"),
    ("@@ = {key: np.cos([1, 2, 3]) for key in 'uv'}", "a@@['u']", "a@@['v']"),
    ("@@, other@@ = np.ones((2, 3))", "a@@", "aother@@"),
    ("@@ = collections.defaultdict(lambda: np.zeros(3))", "a@@[0]", "a@@[$i % 2]"),
    ("class Local@@:\n v = np.ones(3)\n@@ = Local@@()", "a@@.v", "aLocal@@.v"),
    ("@@ = Record($s)", "a@@.v", "s@@.s"),
    ("@@ = Child(np.ones(3), $p)", "a@@.v", "s@@.energy()"),
]
ALIASES = [
    ("@@ = $a", "a@@"),
    ("@@ = $a[::-1]", "a@@"),
    ("@@ = $a.reshape(3, 1)", "a@@[:, 0]"),
    ("@@ = np.asarray($a)", "a@@"),
    ("@@ = $a.astype(float, copy=False).ravel().T", "a@@"),
    ("@@ = np.ascontiguousarray($a)", "a@@"),
    ("@@ = +$a", "a@@"),
    ("@@ = copy.copy(Box($a, $s))", "a@@.v"),
    ("@@ = copy.deepcopy([$A, $A, $a])", "a@@[0]", "a@@[1]", "a@@[2]"),
    ("@@ = max([$a, $a], key=len)", "a@@"),
    ("@@ = $a if $b else $a", "a@@"),
    ("@@ = shift($a, $s)", "a@@"),
    ("@@ = rebind($a, $s)", "a@@"),
    ("@@ = [$a, $a]\n@@.reverse()", "a@@[0]", "a@@[-1]"),
    ("@@ = ($a, [$s, {'v': $a}])", "a@@[0]", "s@@[1][0]", "a@@[1][1]['v']"),
    ("@@ = dict(v=$a, s=$s)\n@@['s'] += $s", "a@@['v']", "s@@['s']"),
    ("@@ = collections.deque([$a, $a], 2)\n@@.append($a)", "a@@[0]", "a@@[1]"),
    ("@@ = Pair($a, $i)", "a@@.first", "i@@.second"),
    ("@@ = Box($a, $s)\n@@.head = $s", "a@@.v", "s@@.head"),
    ("@@ = Child($a, $p).push($s)\n@@.gain = $p", "a@@.v", "s@@.energy()"),
    ("@@ = Slotted($a, $s)\n@@[$j] = $s\n@@ += $p", "a@@.v", "s@@.s"),
    ("@@ = dataclasses.replace(Record($s, $a), s=$p)", "a@@.v", "p@@.s"),
]
WRITES = [
    ("normalise($a)",),
    ("put($a, $i % 3, $s)",),
    ("shift($a, $s)",),
    ("blend($a, $a)",),
    ("shift_all([$a, $a], $p)",),
    ("$a[$j] = $s",),
    ("$a[1:] += $a[:-1]",),
    ("$a[$j] *= $p",),
    ("$A[0], $A[2] = $A[2], $s",),
    ("$A[$A > 0.61803] = $s",),
    ("$a.fill($s)",),
    ("np.add.at($a, [0, 0, 2], $s)",),
    ("list(map(normalise, [$a, $a]))",),
    ("np.multiply($a, $p, out=$a)",),
    ("if $b:\n $a[:] = np.cos($a)\nelse:\n put($a, $j, $p)",),
    ("for j in range($i % 3):\n $a[j] -= $s",),
    ("for v in ($a, $a):\n v -= $s",),
    ("def write@@(s, v=$a):\n v[$j] += s\nwrite@@($s)",),
]
SCALARS = [
    ("@@ = $s", "s@@"),
    ("@@ = $i", "i@@"),
    ("@@ = $b", "b@@"),
    ("@@ = old@@ = $p\n@@ += $p", "p@@", "pold@@"),
    ("@@ = old@@ = $a[$j]\n@@ *= $s", "s@@", "sold@@"),
    ("@@ = [$p, $p] * 2\n@@[1] += $p", "p@@[1]", "p@@[$i % 4]"),
    ("@@ = np.zeros(2, int)\n@@[0] = 3 * $p + 0.01234", "s@@[0]"),
    ("@@ = $a.tolist()\n@@.insert($i, $p)", "p@@[0]", "p@@[2]"),
    ("@@ = $i\n@@ **= -1 if @@ else 2", "p@@"),
    ("@@ = sorted([$p, 0.57722, -0.30103])", "p@@[1]"),
    ("@@ = {0: $p, 1: $p}[$i % 2]", "p@@"),
    ("@@ = collections.defaultdict(float)\n@@[$b] += $p", "p@@[1]"),
    ("@@ = abs($p) % 8.1234\nwhile @@ > 0.31416:\n @@ /= 2", "p@@"),
    ("match $i % 3:\n case 0: @@ = $s\n case 1 | 5: @@ = $p\n case _: @@ = $c", "s@@"),
    ("match $b:\n case True: @@ = $p\n case _: @@ = $c", "p@@"),
    ("match [$i, $p]:\n case [0, @@]: pass\n case [int(), float(w)]: @@ = 2 * w\n case _: @@ = $c", "p@@"),
    ("match Record($p):\n case Record(s=w) if w > 0.31416: @@ = w\n case _: @@ = $p", "p@@"),
    ("try:\n @@ = $k // ($i % 3)\nexcept ZeroDivisionError:\n @@ = 0", "i@@"),
]


class Program:
    """`source` is the text of a module, and `change()` gives a statement that changes its outer state."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"v{number}" for number in range(1000))
        self.available = {"a": [], "s": ["x[0]", "x[2]"], "p": ["t"], "i": ["n"], "b": ["(n > 2)"]}
        self.changes, definitions, body = [], [], []
        for state in self.random.sample(STATES, 3):
            name = next(self.names)
            definitions.append(self.fill(state.definition, name))
            self.available["s"].append(self.fill(state.read, name))
            self.changes += [(template, name) for template in state.changes]
        later = self.random.choices([NEW_ARRAYS, ALIASES, WRITES, SCALARS], [1, 3, 4, 3], k=self.random.randint(3, 6))
        for templates in [NEW_ARRAYS, *later]:
            statement, *results = self.random.choice(templates)
            name = next(self.names)
            body.append(self.fill(statement, name))
            for result in results:
                self.available[result[0]].append(self.fill(result[1:], name))
        body.append("total = 0.0")
        body += [self.fill(f"total += np.sin({a}) @ [$c, $c, $c]") for a in self.available["a"]]
        body += [self.fill(f"total += $c * {value}") for kind in "spib" for value in self.available[kind]]
        function = "def f(x, t, n):\n" + textwrap.indent("\n".join([*body, "return total"]), "    ")
        self.source = "\n\n".join([PRELUDE, *definitions, function, ""])

    def change(self):
        return self.fill(*self.random.choice(self.changes))

    def fill(self, template, name="", depth=2):
        if "$A" in template:
            template = template.replace("$A", self.expression("a", 0))
        return re.sub(r"\$(\w)", lambda field: self.expression(field[1], depth), template.replace("@@", name))

    def expression(self, kind, depth):
        if kind == "c":
            return f"{self.random.uniform(0.2, 1.4):.2f}"
        if kind in "jk":
            return str(self.random.randint(0, 2) if kind == "j" else self.random.randint(1, 5))
        if kind == "a" or depth == 0 or self.random.random() < 0.4:
            return self.random.choice(self.available[kind])
        templates = [t for t in EXPRESSIONS[kind] if self.available["a"] or "$a" not in t]
        return f"({self.fill(self.random.choice(templates), depth=depth - 1)})"
