"""How the examples draw: a row of panels, saved as a small PNG."""

import contextlib
import io
import sys
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image


def picture_path():
    """The path given on the command line, or else the script's name with .png, in the current directory."""
    return sys.argv[1] if len(sys.argv) > 1 else Path(sys.argv[0]).with_suffix(".png").name


@contextlib.contextmanager
def panels(path, *titles):
    """Yields the axes for each title. On leaving, adds legends where there are labels, and saves the figure."""
    figure = Figure(figsize=(9, 3.4), dpi=90, layout="constrained")
    row = figure.subplots(1, len(titles), squeeze=False)[0]
    yield row
    for axes, title in zip(row, titles):
        axes.set_title(title, fontsize=11)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=9)
    figure.savefig(full_colour := io.BytesIO())
    Image.open(full_colour).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"Saved {path}")
