"""What runs on the client: placing the shards once, and summing their partial results in a fixed tree."""

from __future__ import annotations

import collections
import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import dask
import distributed
from dask.typing import Key

from fad.core import tree
from fad.core.arrays import Array
from fad.core.errors import ArgumentError, BackendError
from fad.core.ir import Type
from fad.distributed import worker
from fad.distributed.worker import Opaque, Recipe

_PATIENCE = 0.5  # seconds to wait for a sum before checking which workers are alive


def _is_dask_array(x: Any) -> bool:
    return dask.is_dask_collection(x) and hasattr(x, "blocks")


def _as_list(shards: Any) -> list[Any]:
    """Dask arrays that are not in a list are cut into their blocks of rows, all as the first is."""
    arrays, structure = tree.flatten(shards)
    if type(shards) is not list and arrays and all(map(_is_dask_array, arrays)):
        if len({x.shape[:1] for x in arrays}) > 1 or not arrays[0].ndim:
            raise ArgumentError("Dask arrays that are sharded together must have the same, known, number of rows")
        arrays = [x.rechunk((arrays[0].chunks[0], *[-1] * (x.ndim - 1))) for x in arrays]
        return [tree.unflatten(structure, [x.blocks[i] for x in arrays]) for i in range(arrays[0].numblocks[0])]
    if not isinstance(shards, list | tuple) or not shards:
        raise ArgumentError("shards must be a non-empty list, or Dask arrays. Cut an array with np.array_split")
    return list(shards)


def _deaths(keys: Sequence[Key], dask_scheduler: distributed.Scheduler) -> tuple[list[int], int]:
    """Runs on the scheduler. How many workers died while they had each task, and Dask's `allowed-failures`."""
    tasks = [dask_scheduler.tasks.get(key) for key in keys]
    return [0 if task is None else task.suspicious for task in tasks], dask_scheduler.allowed_failures


class Cluster:
    """One function and its shards, on the workers of one client.

    That need not be the default client, so this waits through each future, and never with `distributed.wait`.
    """

    __name__ = "cluster"

    def __init__(self, f: Callable[..., Any], shards: Any, client: Any) -> None:
        if not isinstance(client, distributed.Client):
            raise ArgumentError(f"sum_over needs a distributed.Client, but got {type(client).__name__}")
        self._client = client
        self._f = self._submit(worker.held, Opaque(cloudpickle.dumps(f)))
        self._shards = [self._placed(shard) for shard in _as_list(shards)]

    def _submit(self, task: Callable[..., Any], *args: Any, **options: Any) -> distributed.Future:
        with warnings.catch_warnings():
            # Unlike scattered data, data in a task can be placed again when its worker is lost.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(task, *args, pure=False, **options)

    def _placed(self, shard: Any) -> distributed.Future:
        leaves, structure = tree.flatten(shard)
        leaves = [self._client.compute(x) if dask.is_dask_collection(x) else x for x in leaves]
        is_remote = [isinstance(x, distributed.Future) for x in leaves]
        local = [None if remote else copy.copy(x) for x, remote in zip(leaves, is_remote)]
        futures = [x for x, remote in zip(leaves, is_remote) if remote]
        return self._submit(worker.assembled, Opaque((structure, local, is_remote)), *futures)

    def _homes(self) -> list[Sequence[str]]:
        """The workers that hold each shard, once all are held."""
        while True:
            for shard in self._shards:
                if not shard.done():
                    shard.exception()  # waits, without fetching the data
                if shard.status in ("error", "cancelled"):
                    shard.result()
            holders = self._client.who_has(self._shards)
            homes = [holders.get(shard.key) for shard in self._shards]
            if all(homes):
                return homes

    def total(self, recipe: Recipe, values: Sequence[Array]) -> list[Array]:
        """The sum over the shards. If a worker is lost, Dask places its shards again and the sum starts afresh."""
        call = self._submit(worker.held, Opaque((recipe, list(values))))
        deaths: collections.Counter[int] = collections.Counter()
        while True:
            # Each task is tied to its shard's worker, or Dask would balance the load by moving data.
            homes = self._homes()
            level = [
                self._submit(worker.partial_result, self._f, call, shard, workers=home)
                for shard, home in zip(self._shards, homes)
            ]
            keys = [term.key for term in level]
            while len(level) > 1:
                pairs = [self._submit(worker.added, a, b) for a, b in zip(level[::2], level[1::2])]
                level = pairs + level[2 * len(pairs) :]
            try:
                if (result := self._result(level[0], homes)) is not None:
                    return result
            except distributed.KilledWorker:
                self._count_deaths(keys, deaths)
                raise
            self._count_deaths(keys, deaths)

    def _result(self, future: distributed.Future, homes: Sequence[Sequence[str]]) -> list[Array] | None:
        """Wait for a sum. Gives `None` if a shard has lost all its workers, since its task can run on no other."""
        patience = _PATIENCE
        while True:
            try:
                return future.result(patience)
            except TimeoutError:
                if future.status == "error":  # the user's function may raise TimeoutError too
                    return future.result()
                if future.done():  # the result is slow to fetch, or its worker has just been lost
                    patience *= 2
            alive = self._client.nthreads().keys()
            if any(alive.isdisjoint(home) for home in homes):
                return None

    def _count_deaths(self, keys: Sequence[Key], deaths: collections.Counter[int]) -> None:
        """Add to each shard's `deaths` the workers that died under its task, and raise if there are too many.

        Dask counts for each task, but every attempt at a sum has new tasks, so their counts are added up here.
        """
        counts, allowed = self._client.run_on_scheduler(_deaths, keys)
        deaths.update(dict(enumerate(counts)))
        if suspects := [shard for shard, count in deaths.items() if count > allowed]:
            raise BackendError(
                f"sum_over gave up on shard {', '.join(map(str, suspects))} of {len(keys)} (counting from 0): its "
                f"worker died more often than Dask's distributed.scheduler.allowed-failures, which is {allowed}. The "
                "workers' logs may say why. If they ran out of memory, use smaller shards"
            )

    def types(self, recipe: Recipe, types: Sequence[Type]) -> list[Type]:
        return self._submit(worker.result_types, self._f, Opaque((recipe, types)), self._shards[0]).result()
