"""The functions of fad.nn."""

import numpy as np

from fad import nn
from tests.table import positive, real, row

ROWS = [
    row("nn.relu", lambda x: (nn.relu(x), nn.leaky_relu(x, 0.2), nn.sigmoid(x)), real(5)),
    row("nn.softmax", lambda x: (nn.softmax(x), nn.log_softmax(x, 0)), real(2, 3)),
    row("nn.cross_entropy", lambda x, y: nn.cross_entropy(x, y), real(2, 3), np.array([2, 0])),
    row("nn.cross_entropy, soft", lambda x, p: nn.cross_entropy(x, p), real(2, 3), positive(2, 3)),
    row("nn.conv2d", lambda x, w: nn.conv2d(x, w, stride=(2, 1), padding=1), real(2, 2, 3, 3), real(2, 2, 2, 2)),
    row("nn.max_pool2d", lambda x: nn.max_pool2d(x, 2, padding=1), real(1, 2, 3, 4)),
]
