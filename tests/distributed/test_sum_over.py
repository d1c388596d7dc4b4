import concurrent.futures
import os
import sys

import numpy as np
import pytest

import fad
from fad.distributed import sum_over

distributed = pytest.importorskip("distributed")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
Y = np.sign(X @ [1.0, -2.0, 0.5, 0.0] + RNG.normal(size=600))
SHARDS = list(zip(np.array_split(X, 5), np.array_split(Y, 5)))
PARAMS = {"w": np.array([0.1, 0.2, -0.3, 0.4]), "b": 0.5}


def logistic(params, shard):
    x, y = shard
    return np.sum(np.logaddexp(0, -y * (x @ params["w"] + params["b"])))


def local(params):
    return logistic(params, (X, Y))


def assert_close(got, want, rtol=1e-10):
    np.testing.assert_allclose(fad.tree.ravel(got)[0], fad.tree.ravel(want)[0], rtol=rtol)


LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
ALLOWED_FAILURES = 1


@pytest.fixture(scope="module")
def cluster_client():
    """It is not Dask's default client, so every test checks that `sum_over` uses the one that it is given."""
    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            scheduler_kwargs={"allowed_failures": ALLOWED_FAILURES},
            **LOOPBACK,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    """A worker that the last test killed may still be restarting. With none at all, a sum would wait for ever."""
    cluster_client.wait_for_workers(2, timeout=120)
    return cluster_client


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        fad.value_and_grad,
        lambda f: lambda p: fad.jvp(f, (p,), (p,)),
        lambda f: lambda p: fad.hvp(f, (p,), (p,)),
        lambda f: fad.jacrev(fad.grad(lambda p: f(p) ** 2)),
        fad.hessian,
        lambda f: fad.jit(fad.grad(lambda p: f(p) + np.sum(p["w"] ** 2))),
    ],
)
def test_transforms_match_and_repeat_exactly(transform, client):
    remote = transform(sum_over(logistic, SHARDS, client))
    first = remote(PARAMS)
    assert_close(first, transform(local)(PARAMS))
    assert_close(remote(PARAMS), first, rtol=0)


def test_kinds_of_shard(client):
    import dask.array as da

    futures = [client.submit(lambda i: SHARDS[i], i) for i in range(5)]
    mixed = [(client.scatter(x, hash=False), y) for x, y in SHARDS]
    for shards in futures, mixed, (da.from_array(X, (250, 2)), da.from_array(Y, 100)):
        assert_close(fad.grad(sum_over(logistic, shards, client))(PARAMS), fad.grad(local)(PARAMS))


def test_workers_compile_once_and_traffic_does_not_grow_with_the_data(client, tmp_path):
    def traffic():
        received = client.run(lambda dask_worker: sum(t["total"] for t in dask_worker.transfer_incoming_log))
        return sum(received.values())

    def noted(params, shard):
        os.mkdir(tmp_path / f"{os.getpid()}-{len(shard[1])}")  # fails the second time
        return logistic(params, shard)

    for copies in 1, 200:
        shards = [(np.tile(x, (copies, 1)), np.tile(y, copies)) for x, y in SHARDS]
        gradient = fad.grad(sum_over(noted, shards, client))
        gradient(PARAMS)
        before = traffic()
        for _ in range(5):
            gradient(PARAMS)
        assert traffic() - before < 5 * 4000


def test_a_workers_exception_reaches_the_caller(client):
    def broken(params, shard):
        raise KeyError("no such column") from ZeroDivisionError()

    with pytest.raises(KeyError, match="no such column") as caught:
        sum_over(broken, SHARDS, client)(PARAMS)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(fad.errors.ArgumentError, match="one real number"):
        sum_over(lambda p, shard: shard[0], SHARDS, client)(PARAMS)
    with pytest.raises(fad.errors.ArgumentError, match="non-empty list"):
        sum_over(logistic, X, client)


def test_a_loss_may_not_draw_from_copies_of_a_generator(client):
    total = sum_over(lambda x, shard: x * RNG.normal(), SHARDS[:2], client)
    with pytest.raises(fad.errors.UnsupportedError, match="random numbers under sum_over"):
        total(1.0)


def test_a_fit_survives_a_killed_worker(client, tmp_path):
    """A worker of this test's own cluster ends itself in the middle of a sum."""

    @fad.custom_jvp
    def fuse(b):
        memoryview(np.float64(b))  # untraceable, so it runs on every call
        if b > 0.01 and not (tmp_path / "blown").exists():
            (tmp_path / "blown").touch()
            os._exit(1)
        return b

    fuse.defjvp(lambda p, t: (fuse(*p), t[0]))

    def fit(loss):
        optimiser, params = fad.optim.sgd(1e-3), {"w": np.zeros(4), "b": -0.02}
        state = optimiser.init(params)
        for step in range(12):
            params, state = optimiser.update(fad.grad(loss)({**params, "b": params["b"] + step / 200}), state, params)
        return params

    remote = sum_over(lambda p, shard: logistic({**p, "b": fuse(p["b"])}, shard), SHARDS, client)
    interrupted = fit(remote)
    assert (tmp_path / "blown").exists()
    assert_close(interrupted, fit(local))
    assert_close(interrupted, fit(remote), rtol=0)


def deadly(log, lives):
    """A loss that ends its worker on a shard of one row, for as long as `log` shows fewer than `lives` deaths."""
    log.write_text("")

    @fad.custom_jvp
    def fuse(b):
        memoryview(np.float64(b))  # untraceable, so it runs on every call
        if len(log.read_text()) < lives:
            log.write_text(log.read_text() + "x")
            os._exit(1)
        return b

    fuse.defjvp(lambda p, t: (fuse(*p), t[0]))
    return lambda p, shard: logistic({**p, "b": fuse(p["b"])} if len(shard[1]) == 1 else p, shard)


def test_a_shard_that_keeps_killing_its_worker_is_given_up(client, tmp_path):
    shards = [(X[1:], Y[1:]), (X[:1], Y[:1])]
    remote = sum_over(deadly(log := tmp_path / "deaths", ALLOWED_FAILURES + 2), shards, client)
    with pytest.raises(fad.errors.BackendError, match=r"shard (0, )?1 of 2.*allowed-failures, which is 1"):
        remote(PARAMS)
    assert len(log.read_text()) == ALLOWED_FAILURES + 1
    assert_close(remote(PARAMS), local(PARAMS))  # one more death, but each sum has its own allowance


def test_a_shard_that_failed_or_was_cancelled_is_an_error(client):
    shard = client.submit(lambda: SHARDS[0], pure=False)
    remote = sum_over(logistic, [shard], client)
    remote(PARAMS)
    failing = sum_over(logistic, [client.submit(lambda: {}["no such file"])], client)
    with pytest.raises(KeyError, match="no such file"):
        failing(PARAMS)
    client.cancel(remote.args[0]._shards)
    with pytest.raises(concurrent.futures.CancelledError):
        remote(PARAMS)


def test_a_timeout_in_the_loss_reaches_the_caller(client):
    def slow(params, shard):
        raise TimeoutError("the database did not answer")

    with pytest.raises(TimeoutError, match="database"):
        sum_over(slow, SHARDS, client)(PARAMS)


def test_the_default_client_of_another_cluster_is_left_alone(client):
    import dask.array as da

    with distributed.Client(n_workers=0, processes=True, **LOOPBACK):
        remote = sum_over(logistic, (da.from_array(X, (250, 2)), da.from_array(Y, 100)), client)
        assert_close(fad.jit(fad.grad(remote))(PARAMS), fad.grad(local)(PARAMS))


def test_no_death_is_retried_if_dask_allows_none(client, tmp_path):
    def allow(n, dask_scheduler):
        dask_scheduler.allowed_failures = n

    client.run_on_scheduler(allow, 0)
    try:
        with pytest.raises(fad.errors.BackendError, match="shard 0 of 1"):
            sum_over(deadly(tmp_path / "deaths", 1), [(X[:1], Y[:1])], client)(PARAMS)
    finally:
        client.run_on_scheduler(allow, ALLOWED_FAILURES)
