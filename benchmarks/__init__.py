"""Time fad beside its peers: `python -m benchmarks --help`."""

import os

os.environ.pop("FAD_CACHE_DIR", None)  # a first call is timed with all of its compiling
