"""The rules of `sum_over`, with the workers' own functions run in this process."""

import functools
import pickle

import numpy as np

from fad.distributed import worker
from fad.distributed.total import _total
from fad.distributed.worker import Opaque
from tests.table import real, row


def loss(params, shard):
    return np.sum(np.sin(params[0] * shard) * params[1])


class InProcess:
    def __init__(self):
        self.f, self.shards = Opaque(pickle.dumps(loss)), (Opaque(0.5), Opaque(2.0))

    def total(self, recipe, values):
        call = Opaque((recipe, list(values)))
        return functools.reduce(worker.added, [worker.partial_result(self.f, call, shard) for shard in self.shards])

    def types(self, recipe, types):
        return worker.result_types(self.f, Opaque((recipe, types)), self.shards[0])


ROWS = [row("sum_over", lambda x, y: _total(InProcess(), (x, y)), real(2), real())]
