"""Draws a `Program` as a graph: as Graphviz text, or as SVG with no external dependency."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import NamedTuple

from fad.core.ir import Atom, Program, Var
from fad.core.printer import Names, call_text

_HEAD, _TAIL = 40, 20  # how many equations, or inputs, of a long program are shown at either end
_LABEL = 48  # characters
_CHARACTER, _LINE, _ROW, _GAP = 7.3, 15, 70, 18  # pixels


class _Node(NamedTuple):
    lines: list[str]
    sources: list[int]


def _graph(program: Program) -> list[_Node]:
    """The nodes of the graph, in topological order."""
    names, nodes, producers = Names(), list[_Node](), dict[Atom, int]()

    def add(lines: list[str], reads: Sequence[Atom], makes: Sequence[Var]) -> None:
        short = [line if len(line) <= _LABEL else line[: _LABEL - 1] + "…" for line in lines if line]
        nodes.append(_Node(short, sorted({producers[a] for a in reads if a in producers})))
        producers.update(dict.fromkeys(makes, len(nodes) - 1))

    for var in program.inputs[:_TAIL]:
        add(["input", names.declare(var)], (), [var])
    if rest := program.inputs[_TAIL:]:
        add([f"{len(rest)} more inputs"], (), rest)
    hidden = range(_HEAD, len(program.equations) - _TAIL)
    for number, equation in enumerate(program.equations):
        if number not in hidden:
            made = ", ".join(map(names.declare, equation.outputs))
            add([call_text(equation, names), made], equation.inputs, equation.outputs)
        elif number == _HEAD:
            middle = program.equations[hidden.start : hidden.stop]
            reads, makes = [a for e in middle for a in e.inputs], [v for e in middle for v in e.outputs]
            add([f"{len(hidden)} more equations"], reads, makes)
    add([f"return {', '.join(map(names.use, program.outputs))}"], program.outputs, ())
    return nodes


def as_dot(program: Program) -> str:
    def escaped(line: str) -> str:
        return line.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ").replace("&", "&amp;")

    nodes, newline = _graph(program), "\\n"
    lines = ['node [shape=box, style=rounded, fontname="monospace"]']
    lines += [f'n{i} [label="{newline.join(map(escaped, node.lines))}"]' for i, node in enumerate(nodes)]
    lines += [f"n{source} -> n{i}" for i, node in enumerate(nodes) for source in node.sources]
    return "digraph program {\n" + "".join(f"  {line};\n" for line in lines) + "}"


def _width(node: _Node) -> float:
    return max(map(len, node.lines)) * _CHARACTER + 16


def _places(nodes: list[_Node]) -> list[tuple[float, float]]:
    """The top centre of each node: one row below its lowest source, and as near their mean x as space allows."""
    places: list[tuple[float, float]] = []
    taken: dict[float, float] = {}  # how far each row is filled
    for node in nodes:
        y = max((places[i][1] + _ROW for i in node.sources), default=_GAP)
        centre = sum(places[i][0] for i in node.sources) / max(len(node.sources), 1)
        x = max(centre, taken.get(y, 0) + _GAP + _width(node) / 2)
        taken[y] = x + _width(node) / 2
        places.append((x, y))
    return places


def as_svg(program: Program) -> str:
    nodes = _graph(program)
    places, tall = _places(nodes), 2 * _LINE + 8
    right = max(x + _width(node) / 2 for node, (x, _) in zip(nodes, places))
    edges, boxes = [], []
    for node, (x, y) in zip(nodes, places):
        for source in node.sources:
            x0, y0 = places[source][0], places[source][1] + tall
            # An edge that skips rows bows out to the right, clear of the boxes between.
            far = min(max(x0, x) + 120 + (y - y0) / 8, right + 180)
            bends = f"{far:.0f} {y0 + 20} {far:.0f} {y - 20}" if y - y0 > _ROW else f"{x0:.0f} {y} {x:.0f} {y0}"
            edges.append(f'<path d="M{x0:.0f} {y0} C{bends} {x:.0f} {y}" fill="none" stroke="#7a869a"/>')
        box = f'x="{x - _width(node) / 2:.0f}" y="{y}" width="{_width(node):.0f}" height="{tall}" rx="6"'
        boxes.append(f'<rect {box} fill="#eef3fb" stroke="#44546f"/>')
        top = y + _LINE + 1 + (2 - len(node.lines)) * _LINE // 2
        boxes += [f'<text x="{x:.0f}" y="{top + i * _LINE}">{html.escape(s)}</text>' for i, s in enumerate(node.lines)]
    size = f'width="{right + 150:.0f}" height="{max(y for _, y in places) + tall + _GAP}"'
    style = 'font-family="monospace" font-size="12" text-anchor="middle" fill="#172b4d"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>{"".join(edges + boxes)}</svg>'
