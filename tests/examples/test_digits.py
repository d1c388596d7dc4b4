import re

from examples import digits


def test_reaches_95_percent_held_out(capsys):
    digits.main(epochs=20)
    printed = capsys.readouterr().out
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", printed)[1]) >= 95
    assert "epoch 10" in printed
    assert re.search(r"\d+ µs uncompiled, \d+ µs compiled", printed)
