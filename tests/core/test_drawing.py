import xml.etree.ElementTree as ET

import numpy as np

import fad


def texts(program):
    return [element.text for element in ET.fromstring(program._repr_svg_()).findall(".//{*}text")]


def test_labels_are_escaped():
    f = fad.custom_jvp(lambda x: x)
    f.defjvp(lambda p, t: (p[0], t[0]))
    f._name = '<a "b" \\ &>'
    program = fad.make_program(f)(1.0)
    assert any('<a "b" \\ &>' in text for text in texts(program))
    assert r"<a \"b\" \\ &amp;>" in program.to_dot()


def test_long_programs_are_abridged(unrolled):
    def chain(x):
        for _ in range(500):
            x = np.sin(x)
        return x

    program = fad.make_program(chain)(1.0)
    assert "440 more equations" in texts(program)
    assert program.to_dot().count("->") == 62
