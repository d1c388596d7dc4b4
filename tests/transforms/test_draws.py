"""Random draws under each transform: the plain code's numbers, once each, and the plain code's state afterwards."""

import copy
import pickle
import threading

import numpy as np
import pytest

import fad

new = np.random.default_rng
X = np.array([0.3, -0.2, 0.8])


def same_state(a, b):
    return a.bit_generator.state == b.bit_generator.state


def step(rng, x):
    return np.sin(x) * rng.normal(1, 0.3, x.shape) + rng.uniform(-0.1, 0.1)


def plain_loop(rng, x):
    for _ in range(6):
        x = step(rng, x)
    return x


def plain_branches(rng, x):
    for _ in range(4):
        x = step(rng, x) if rng.random() < 0.5 else x * rng.exponential()
    return x


def plain_while(rng, x):
    while rng.random() < 0.85:
        x = step(rng, x)
    return x


def branches(rng, x):
    def body(i, x):
        return fad.cond(rng.random() < 0.5, lambda: step(rng, x), lambda: x * rng.exponential())

    return fad.fori_loop(0, 4, body, x)


def nested(rng, x):
    return fad.fori_loop(0, 2, lambda i, x: fad.fori_loop(0, 3, lambda j, x: step(rng, x), x), x)


FORMS = {
    "scan": (lambda rng, x: fad.scan(lambda x, _: (step(rng, x), x), x, length=6)[0], plain_loop),
    "carried": (lambda rng, x: fad.fori_loop(0, 6, lambda i, c: (step(c[1], c[0]), c[1]), (x, rng))[0], plain_loop),
    "nested": (nested, plain_loop),
    "counted": (
        lambda rng, x: fad.while_loop(lambda c: c[0] < 6, lambda c: (c[0] + 1, step(rng, c[1])), (0, x))[1],
        plain_loop,
    ),
    "checkpoint": (fad.checkpoint(lambda rng, x: fad.checkpoint(plain_loop)(rng, x)), plain_loop),
    "cond": (branches, plain_branches),
    "while": (lambda rng, x: fad.while_loop(lambda x: rng.random() < 0.85, lambda x: step(rng, x), x), plain_while),
}
each_form = pytest.mark.parametrize("form", FORMS)


@each_form
def test_values_gradients_and_state(run, form):
    staged, plain = [fad.value_and_grad(lambda x, rng, f=f: np.sum(f(rng, x) * rng.normal())) for f in FORMS[form]]
    first, second, staged = new(2), new(2), run(staged)
    for _ in range(2):
        (value, gradient), expected = staged(X, first), plain(X, second)
        np.testing.assert_allclose([value, *gradient], [expected[0], *expected[1]], rtol=1e-12)
        assert same_state(first, second)


@each_form
def test_forward_mode_and_second_order(form):
    staged, plain = [fad.hessian(lambda x, f=f: np.sum(f(new(2), x))) for f in FORMS[form]]
    np.testing.assert_allclose(staged(X), plain(X), rtol=1e-11)


@each_form
@pytest.mark.parametrize("compiled", [False, True])
def test_members_with_seeds_of_their_own_match_a_loop(form, compiled):
    staged, plain = [fad.grad(lambda x, seed, f=f: np.sum(f(new(seed), x))) for f in FORMS[form]]
    mapped = fad.vmap(staged, (None, 0))
    found = (fad.jit(mapped) if compiled else mapped)(X, np.arange(3))
    np.testing.assert_allclose(found, [plain(X, seed) for seed in range(3)], rtol=1e-12)


@each_form
def test_members_that_share_a_generator(form):
    """Both modes agree only if the reverse pass repeats the draws."""

    def f(x, rng):
        return np.sum(FORMS[form][0](rng, x) * rng.normal())

    xs, first, second = np.tile(X, (5, 1)), new(0), new(0)
    mapped = fad.vmap(fad.value_and_grad(f), (0, None))
    values, gradients = mapped(xs, first)
    assert len(set(values)) == 5
    np.testing.assert_allclose(fad.jit(mapped)(xs, second)[1], gradients, rtol=1e-11)
    assert same_state(first, second)
    assert not same_state(first, new(0))
    slopes = fad.jvp(lambda xs: fad.vmap(f, (0, None))(xs, new(0)), (xs,), (xs,))[1]
    np.testing.assert_allclose(slopes, np.sum(gradients * xs, 1), rtol=1e-11)


@pytest.mark.parametrize(
    "draw", [lambda rng, x: rng.normal(x, size=2), lambda rng, x: rng.gamma(x), lambda rng, x: x * rng.permutation(4)]
)
def test_one_draw_in_each_member_is_that_of_a_loop(run, draw):
    xs, first, second = np.arange(1.0, 7).reshape(2, 3), new(0), new(0)
    found = run(fad.vmap(fad.vmap(lambda x: draw(first, x))))(xs)
    np.testing.assert_equal(found, [[draw(second, x) for x in row] for row in xs])
    assert same_state(first, second)


def test_members_on_different_branches_are_independent(run):
    rng = new(0)
    f = lambda x: fad.cond(x > 0, lambda: rng.normal(size=2)[1], lambda: rng.normal(size=3)[0]) + 0 * rng.normal()
    found = run(fad.vmap(f))(np.resize([1.0, -1.0], 400))
    assert len(set(found)) == 400
    assert abs(found.mean()) < 0.2 < 0.85 < found.std() < 1.15


def test_chunks_and_an_inner_jit_draw_for_each_member(run):
    rng = new(0)
    noise = fad.jit(lambda: rng.random())
    noise()
    assert len(set(run(fad.vmap(lambda x: x + noise(), chunk_size=2))(np.zeros(7)))) == 7


def test_a_jacobian_draws_once(run):
    expected = np.diag(new(0).normal(size=3))
    for jacobian in (fad.jacfwd, fad.jacrev):
        np.testing.assert_equal(run(jacobian(lambda x, rng: x * rng.normal(size=3)))(X, new(0)), expected)


def test_equal_and_unused_draws_are_all_made(run):
    first, second = new(0), new(0)
    f = lambda rng: [rng.normal(size=9), rng.random() - rng.random(), rng.integers(4)][1]
    assert run(f)(first) == f(second) != 0
    assert same_state(first, second)


def test_python_may_branch_on_a_draw():
    def f(rng, x):
        return x * rng.normal() if rng.random() < 0.5 else x + rng.integers(9)

    first, second, jitted = new(0), new(0), fad.jit(f)
    assert [jitted(first, 2.0) for _ in range(12)] == [f(second, 2.0) for _ in range(12)]
    assert same_state(first, second)


@pytest.mark.uncompiled
def test_an_error_that_the_function_catches_draws_once():
    def f(rng, i):
        try:
            return rng.normal(size=3)[i]
        except IndexError:
            return rng.normal()

    first, second, jitted = new(0), new(0), fad.jit(f)
    assert [jitted(first, i) for i in (1, 5, 2)] == [f(second, i) for i in (1, 5, 2)]


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: new(seed),
        lambda seed: new([seed, 7]),
        lambda seed: np.random.RandomState(seed),
        lambda seed: np.random.Generator(np.random.Philox(seed)),
        lambda seed: np.random.seed(seed) or np.random,
    ],
)
def test_a_seed_may_be_an_argument(make):
    f = lambda seed: make(seed).normal(size=3)
    jitted = fad.jit(f, backend="numpy")
    for seed in range(3):
        found, after = jitted(seed), np.random.random()
        np.testing.assert_equal(found, f(seed))
        assert make(0) is not np.random or (f(seed), np.random.random())[1] == after
    assert "1 trace," in fad.debug.explain(jitted)


@pytest.mark.parametrize(
    "f",
    [
        lambda seed: np.random.seed(seed) or np.random.bytes(1)[0],
        lambda seed: new(seed).spawn(2)[1].random(),
        lambda seed: float(str(np.random.RandomState(seed).rand(1).tobytes()[0])),
    ],
)
def test_a_seed_is_taken_by_its_value_if_its_draws_cannot_be_traced(f):
    jitted = fad.jit(f, backend="numpy")
    assert [jitted(seed) for seed in (1, 2, 1)] == [f(seed) for seed in (1, 2, 1)]


def test_objects_are_chosen_and_shuffled_under_guards():
    def f(rng, x):
        rng.shuffle(steps := [np.sin, np.exp])
        return steps[0](x) * len(rng.choice(["a", "bb"]))

    first, second, jitted = new(0), new(0), fad.jit(f, backend="numpy")
    assert [jitted(first, 1.0) for _ in range(9)] == [f(second, 1.0) for _ in range(9)]


def test_a_constant_seed_is_set_on_every_call():
    f = lambda x: np.random.seed(5) or x + np.random.rand()
    jitted = fad.jit(f)
    expected = f(1.0), np.random.rand()
    assert [(jitted(1.0), np.random.rand()) for _ in range(2)] == [expected] * 2


def test_a_generator_with_no_seed_is_fresh_on_every_call(run):
    f = run(fad.vmap(fad.value_and_grad(fad.checkpoint(lambda x: x * new().random()))))
    (values, slopes), (others, _) = f(np.ones(2)), f(np.ones(2))
    assert len({*values, *others}) == 4
    np.testing.assert_equal(values, slopes)


def test_any_generator_may_be_passed_even_one_that_is_also_closed_over():
    shared = new(0)
    f = lambda a, b: (a.random(), shared.random(), b.random(), a.random())
    jitted = fad.jit(f, backend="numpy")
    for pick in [
        lambda: (new(1), new(2)),
        lambda: (shared, new(2)),
        lambda: (new(3),) * 2,
        lambda: (new(4), shared),
    ] * 2:
        before = shared.bit_generator.state
        found, shared.bit_generator.state = jitted(*pick()), before
        assert found == f(*pick())


def test_a_generator_that_is_used_for_more_than_draws():
    first, second = new(1), new(2)
    rates = {first: 3.0, second: 4.0}
    for f in (lambda rng: 1.0 * rng.bit_generator.seed_seq.entropy, lambda rng: rates[rng]):
        jitted = fad.jit(f, backend="numpy")
        assert [jitted(first), jitted(second)] == [f(first), f(second)]


def test_an_attribute_that_is_given_another_generator():
    class Dropout:
        def __call__(self, x):
            return x * (self.rng.random(x.shape) > 0.5)

    layer = Dropout()
    jitted = fad.jit(layer)
    for seed in (0, 1):
        layer.rng = new(seed)
        np.testing.assert_equal(jitted(np.ones(20)), new(seed).random(20) > 0.5)


def test_a_generator_may_be_returned():
    jitted = fad.jit(lambda rng: (rng.random(), rng), backend="numpy")
    for rng in (new(0), new(1)):
        assert jitted(rng)[1] is rng


MAKERS = {
    "loop": lambda g, x: fad.fori_loop(0, 3, lambda i, y: g(i, x), x),
    "while": lambda g, x: fad.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, g(c[0], x)), (0, x))[1],
    "cond": lambda g, x: fad.cond(x > 0, lambda: g(2, x), lambda: x),
    "checkpoint": lambda g, x: fad.checkpoint(g)(2, x),
    "nested": lambda g, x: fad.checkpoint(lambda x: fad.scan(lambda y, i: (g(i, x), y), x, np.arange(3))[0])(x),
    "vmap": lambda g, x: fad.vmap(lambda i: g(i, x))(np.arange(3))[-1],
}


@pytest.mark.parametrize("transform", [lambda f: f, fad.grad, lambda f: fad.jit(fad.grad(f), backend="numpy")])
@pytest.mark.parametrize("maker", MAKERS)
def test_a_generator_outlives_the_function_that_made_it(maker, transform):
    def f(x, around):
        made = []
        return around(lambda seed, x: made.append(new(seed)) or made[-1].gamma(x), x) * made[-1].random()

    expected = transform(lambda x: f(x, lambda g, x: g(2, x)))(1.5)
    np.testing.assert_allclose(transform(lambda x: f(x, MAKERS[maker]))(1.5), expected, rtol=1e-12)


def test_a_generator_does_not_outlive_its_loop_in_a_recorded_program():
    def f(x):
        made = []
        fad.fori_loop(0, 2, lambda i, x: made.append(new(i)) or x + made[-1].random(), x)
        return made[-1].random()

    with pytest.raises(fad.errors.UnsupportedError, match="its state ended there"):
        fad.make_program(f)(1.0)


@pytest.mark.parametrize("method", ["normal", "uniform", "gamma", "lognormal"])
def test_a_draw_that_fails_takes_no_numbers(method):
    with pytest.raises(ValueError, match="< 0"):
        fad.grad(lambda x, rng: getattr(rng, method)(1.0, x))(-1.0, rng := new(0))
    assert same_state(rng, new(0))


def test_a_deep_copy_repeats_the_draws(run):
    def f(rng):
        rng.random()
        return copy.deepcopy({"rng": rng})["rng"].random(), rng.random()

    first, second, g = new(0), new(0), run(f)
    assert [g(first), g(first)] == [f(second), f(second)]


def test_a_body_that_is_thrown_away_draws_nothing(run):
    def f(rng):
        try:
            fad.scan(lambda c, _: (np.random.seed(0) or rng.normal(size=2), None), 0.0, length=2)
        except fad.errors.ArgumentError:
            return rng.random()

    before = np.random.get_state()[1]
    assert run(f)(new(0)) == new(0).random()
    np.testing.assert_equal(np.random.get_state()[1], before)


def test_a_program_draws_each_time_that_it_runs():
    rng = new(0)
    program = fad.make_program(lambda x: x + rng.random())(0.0)
    copied = pickle.loads(pickle.dumps(program))
    assert [program(0.0), program(0.0)] == [copied(0.0), copied(0.0)] == list(new(0).random(2))


@pytest.mark.uncompiled
def test_numbers_that_something_else_drew_meanwhile_are_not_used_again():
    rng, taken = new(0), []

    def other_thread():
        (thread := threading.Thread(target=lambda: taken.append(rng.random()))).start()
        thread.join()

    jitted = fad.jit(lambda: fad.debug.callback(other_thread) or rng.random(), backend="numpy")
    with pytest.warns(fad.errors.FadWarning, match="another thread"):
        found = [jitted(), jitted()]
    assert [taken[0], found[0], taken[1], found[1]] == list(new(0).random(4))
