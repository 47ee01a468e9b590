import math
from collections import Counter

import numpy as np
import pytest
from backends import BACKENDS, using

import pyconv

COUNT = 20_001
# Kolmogorov's statistic passes this with a chance of about 1e-4.
BOUND = 2.2 / math.sqrt(COUNT)


def distance_from(cdf, sample):
    levels = np.vectorize(cdf)(np.sort(sample.double().cpu().numpy()))
    return np.abs(levels - (np.arange(COUNT) + 0.5) / COUNT).max()


def normal_cdf(x):
    return (1 + math.erf(x / math.sqrt(2))) / 2


@pytest.fixture(autouse=True)
def seeded():
    pyconv.manual_seed(0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [pyconv.float32, pyconv.float64])
def test_distributions(backend, dtype):
    with using(backend) as device:
        x = pyconv.empty(COUNT, dtype=dtype, device=device)
        assert distance_from(lambda v: v, pyconv.rand_like(x)) < BOUND
        assert distance_from(lambda v: (v + 1) / 4, x.uniform_(-1, 3)) < BOUND
        assert distance_from(lambda v: 1 - math.exp(-2 * v), x.exponential_(2)) < BOUND
        assert distance_from(lambda v: normal_cdf((v - 1) / 3), x.normal_(1, 3)) < BOUND
        noise = pyconv.randn_like(x)
        assert distance_from(normal_cdf, noise) < BOUND
        assert abs((noise[1:] * noise[:-1]).mean().item()) < 2 * BOUND
        assert x.bernoulli_(0.3).mean().item() == pytest.approx(0.3, abs=BOUND)
        shares = (pyconv.randint(-2, 3, (COUNT,), device=device) + 2).bincount() / COUNT
        assert shares.tolist() == pytest.approx([0.2] * 5, abs=BOUND)


def draws(device="cpu", **options):
    sizes = {"size": (COUNT,), "device": device, **options}
    tensors = pyconv.rand(**sizes), pyconv.randint(9, **sizes), pyconv.randperm(50, **options), pyconv.randn(**sizes)
    return [x.cpu().numpy() for x in tensors]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_seed_gives_the_same_numbers_everywhere(backend):
    with pyconv.engine.configured(instruction_set="portable", threads=1):
        *expected, expected_normal = draws()
    pyconv.manual_seed(0)
    with using(backend) as device:
        *exact, normal = draws(device)
    assert all(map(np.array_equal, exact, expected))
    np.testing.assert_allclose(normal, expected_normal, atol=1e-5)


def test_replay_draws_new_numbers():
    first = pyconv.rand(4).tolist()
    plans = pyconv.engine.plans_made()
    assert pyconv.rand(4).tolist() != first
    assert pyconv.engine.plans_made() == plans


def test_all_bits_of_a_seed_count():
    samples = {pyconv.rand((), generator=pyconv.Generator().manual_seed(seed)).item() for seed in (1, 2**60 + 1, -1)}
    assert len(samples) == 3


def test_a_state_resumes_the_stream_and_other_generators_leave_it_alone():
    pyconv.rand(3)
    state = pyconv.get_rng_state()
    expected = draws()
    pyconv.manual_seed(5)
    pyconv.set_rng_state(state)
    draws(generator=pyconv.Generator())
    with pyconv.random.fork_rng():
        draws()
    assert all(map(np.array_equal, draws(), expected))


def test_sixteen_bit_uniform_numbers_stay_below_one():
    assert 0.99 < pyconv.rand(COUNT, dtype=pyconv.bfloat16).max().item() < 1


def test_argument_forms():
    assert pyconv.randint(3, (2,)).shape == pyconv.randint(high=3, size=(2,)).shape == (2,)
    assert pyconv.randint_like(pyconv.zeros(99), 2).unique().tolist() == [0.0, 1.0]
    assert pyconv.zeros(99, dtype=pyconv.int64).random_(1, 3).unique().tolist() == [1, 2]
    assert pyconv.zeros(COUNT, dtype=pyconv.uint8).random_().max().item() == 255
    assert pyconv.zeros(99, dtype=pyconv.int64).random_().min().item() >= 0
    assert pyconv.normal(pyconv.tensor([5.0, 7.0]), 0.0).tolist() == [5, 7]
    assert pyconv.bernoulli(pyconv.tensor([0.0, 1.0])).tolist() == [0, 1]
    assert sorted(pyconv.randperm(9).tolist()) == list(range(9))


def test_every_permutation_is_as_likely():
    pyconv.manual_seed(0)
    counts = Counter(tuple(pyconv.randperm(4).tolist()) for _ in range(4800))
    assert len(counts) == 24 and 140 < min(counts.values()) and max(counts.values()) < 260  # 200, give or take 14
    order = np.array(pyconv.randperm(COUNT).tolist())
    assert np.array_equal(np.sort(order), np.arange(COUNT))
    assert abs(np.corrcoef(order, np.arange(COUNT))[0, 1]) < 4 / COUNT**0.5


def test_multinomial():
    weights = pyconv.tensor([1.0, 0.0, 3.0])
    pairs = weights.expand(COUNT, 3).multinomial(2)
    assert (pairs.sum(1) == 2).all()
    for picks in (weights.multinomial(COUNT, replacement=True), pairs[:, 0]):
        assert (picks.bincount() / COUNT).tolist() == pytest.approx([0.25, 0, 0.75], abs=BOUND)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pyconv.randint(3, 3, (1,)), "less than"),
        (lambda: pyconv.randint(300, (1,), dtype=pyconv.uint8), "can't hold"),
        (lambda: pyconv.zeros(1, dtype=pyconv.int64).normal_(), "floating-point"),
        (lambda: pyconv.zeros(1).normal_(0, -1), "negative"),
        (lambda: pyconv.zeros(1).bernoulli_(2), r"\[0, 1\]"),
        (lambda: pyconv.zeros(2).multinomial(1), "sum positive"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
