"""Random numbers. A seed gives the same uniform numbers on every device and with any number of threads."""

from __future__ import annotations

import contextlib
import copy
import math
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyconv import devices, dtypes
from pyconv.devices import DeviceLike
from pyconv.engine import layout
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import TensorBase, apply, as_shape
from pyconv.ops.convert import checked_dtype
from pyconv.ops.creation import finish, like, options_like
from pyconv.ops.elementwise import EXACT_INTEGER, cast
from pyconv.ops.forms import flexible
from pyconv.ops.writes import assign

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

__all__ = [
    "Generator", "default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed",
    "set_rng_state",
]  # fmt: skip

_WORD = 1 << 64


class Generator:
    """A stream of random numbers: a seed, and how many draws it has served."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = devices.device(device)
        self._seed = self._draws = 0
        self._for_gpus: Generator | None = None  # set while they have a seed of their own

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream that this seed names."""
        seed = int(seed)
        if not -_WORD // 2 <= seed < _WORD:
            raise ValueError(f"a seed must fit in 64 bits, got {seed}")
        self._seed, self._draws, self._for_gpus = seed % _WORD, 0, None
        return self

    def seed(self) -> int:
        """Start an unpredictable stream, and return its seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little"))._seed

    def initial_seed(self) -> int:
        """The seed of the stream."""
        return self._seed

    def get_state(self) -> Tensor:
        """Where the stream stands, as a uint8 tensor."""
        return TensorBase._adopt(np.array([self._seed, self._draws], "<u8").view(np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        """Go on from a state that `get_state` gave."""
        if not isinstance(new_state, TensorBase) or (new_state.dtype, new_state.shape) != (dtypes.uint8, (16,)):
            raise TypeError("a random state must be the 16 uint8 of pyconv's get_state(); PyTorch's streams differ")
        self._seed, self._draws = np.frombuffer(new_state._read().tobytes(), "<u8").tolist()
        return self


default_generator = Generator()
default_generator.seed()
get_rng_state = default_generator.get_state
initial_seed = default_generator.initial_seed
manual_seed = default_generator.manual_seed
seed = default_generator.seed


def set_rng_state(new_state: Tensor) -> None:
    """Go on from a state that `get_rng_state` gave."""
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True) -> Iterator[None]:
    """Put the default streams back after a `with` block."""
    state, for_gpus = get_rng_state(), copy.copy(default_generator._for_gpus)
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
            default_generator._for_gpus = for_gpus


def seed_gpus(seed: int) -> None:
    """Seed the draws on GPUs, and leave the CPU's as they are. Until then, all devices share one stream."""
    own = Generator("cuda").manual_seed(seed)
    same = (own._seed, own._draws) == (default_generator._seed, default_generator._draws)
    default_generator._for_gpus = None if same else own


def reserve(generator: Generator | None = None, place: devices.device = devices.CPU) -> tuple[int, int]:
    """The Philox seed and offset of the next draw, both exact as scalars."""
    source = generator or (place is not devices.CPU and default_generator._for_gpus) or default_generator
    source._draws = draw = source._draws + 1
    high, low = divmod(source._seed, EXACT_INTEGER)
    return low, (draw + (high << 42)) % EXACT_INTEGER


def numpy_generator(generator: Generator | None = None) -> np.random.Generator:
    """A NumPy generator for work on the host, which counts as one draw."""
    return np.random.default_rng(reserve(generator))


class Random(Op):
    """Uniform on [0, 1), standard normal, or for int64 uniform on [0, 2^63)."""

    result: Meta
    normal: bool

    def infer(self) -> Meta:
        return self.result

    def lower(self, b: Builder) -> Array:
        shape, dtype, _ = self.result
        flat = b.empty((math.prod(shape),), dtype)
        b.emit("random", {}, {"y": flat}, {"normal": int(self.normal)}, {"seed": b.scalars[0], "offset": b.scalars[1]})
        return b.reshape(flat, shape)


class Permutation(Random):
    """A vector of the integers below its length, shuffled. On the CPU only."""

    def lower(self, b: Builder) -> Array:
        order = super().lower(b)
        b.emit("shuffle", {}, {"y": order})
        return order


def _draw(shape: Any, dtype: dtypes.dtype, place: Any, generator: Generator | None, normal: bool = False) -> Tensor:
    place = devices.or_default(place)
    return apply(
        Random(Meta(tuple(shape), dtypes.arithmetic(dtype), place), normal), (), reserve(generator, place), place
    )


def _float_type(name: str, dtype: Any) -> dtypes.dtype:
    kind = checked_dtype(dtype, dtypes.default())
    if not kind.is_floating_point:
        raise RuntimeError(f"{name} makes floating-point numbers, not {kind}")
    return kind


@flexible
def rand(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Numbers uniform on [0, 1)."""
    kind = _float_type("rand", dtype)
    x = _draw(as_shape(sizes if size is None else size), kind, device, generator)
    if x.dtype is not kind:
        spacing = dtypes.finfo(kind).eps / 2
        x = cast((x / spacing).floor() * spacing, kind)  # rounding to nearest could give 1
    return finish(x, requires_grad)


@flexible
def randn(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Numbers from the standard normal distribution."""
    kind = _float_type("randn", dtype)
    x = _draw(as_shape(sizes if size is None else size), kind, device, generator, normal=True)
    return finish(cast(x, kind), requires_grad)


def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers uniform on [low, high). `randint(high, size)` starts at 0."""
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    if not isinstance(size, (tuple, list)):
        raise TypeError(f"randint: size must be a tuple, got {size!r}")
    (low, high), kind = as_shape((low, high)), checked_dtype(dtype, dtypes.int64)
    if not 0 < high - low <= _WORD // 2:
        raise RuntimeError(f"randint: low must be less than high, by at most 2^63; got {low} and {high}")
    if kind.category == dtypes.INTEGER and not dtypes.iinfo(kind).min <= low <= high - 1 <= dtypes.iinfo(kind).max:
        raise RuntimeError(f"randint: {kind} can't hold the integers from {low} to {high - 1}")
    bits = _draw(as_shape(size), dtypes.int64, device, generator)
    rests = bits if high - low == _WORD // 2 else bits % (high - low)
    return finish(cast(rests + low if low else rests, kind), requires_grad)


rand_like, randn_like = like(rand), like(randn)


def randint_like(input: Tensor, low: int = 0, high: int | None = None, **options: Any) -> Tensor:
    """`randint` with the shape, type and device of `input`."""
    return randint(low, high, input.shape, **options_like(input, options))


def randperm(
    n: int, *, generator: Generator | None = None, dtype: dtypes.dtype | None = None, device: DeviceLike | None = None
) -> Tensor:
    """The integers below `n` in a random order."""
    (count,) = as_shape((n,))
    if count < 0:
        raise RuntimeError(f"randperm: n can't be negative, got {count}")
    order = apply(Permutation(Meta((count,), dtypes.int64, devices.CPU), False), (), reserve(generator), devices.CPU)
    return order.to(device=device, dtype=dtype)


def normal(mean: Any = 0.0, std: Any = 1.0, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """Normal numbers. The shape is `size`, or that of the tensors `mean` and `std`. Takes the options of `randn`."""
    tensors = [x for x in (mean, std) if isinstance(x, TensorBase._concrete)]
    if not isinstance(std, TensorBase) and std < 0:
        raise RuntimeError(f"normal: std can't be negative, got {std}")
    if not tensors and size is None:
        raise TypeError("normal: size is needed where mean and std are numbers")
    requires_grad = options.pop("requires_grad", False)
    shape = layout.broadcast_shapes(size or (), *(x.shape for x in tensors))
    noise = randn(shape, **(options_like(tensors[0], options) if tensors else options))
    return finish((noise * std + mean).detach(), requires_grad)


def bernoulli(input: Tensor, p: Any = None, *, generator: Generator | None = None) -> Tensor:
    """Ones with probability `p`, by default `input`, and zeros otherwise."""
    chance = input if p is None else p
    if not isinstance(chance, TensorBase) and not 0 <= chance <= 1:
        raise RuntimeError(f"bernoulli: p must be in [0, 1], got {chance}")
    return cast(_draw(input.shape, dtypes.float32, input.device, generator) < chance, input.dtype)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices drawn from each row of `input`, in proportion to its weights."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"multinomial: expected a vector or a matrix of weights, got {input._meta}")
    weights = np.atleast_2d(input.detach().double()._read())
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any(1).all()):
        raise RuntimeError("multinomial: weights must be finite and not negative, and each row's sum positive")
    if num_samples <= 0 or (not replacement and num_samples > weights.shape[1]):
        raise RuntimeError(f"multinomial: can't draw {num_samples} of {weights.shape[1]} (replacement={replacement})")
    source = numpy_generator(generator)
    if replacement:
        picks = np.array([source.choice(len(row), num_samples, p=row / row.sum()) for row in weights])
    else:
        picks = np.argsort(-weights / source.exponential(size=weights.shape), axis=1)[:, :num_samples]
    return TensorBase._adopt(picks.astype(np.int64).reshape(*input.shape[:-1], num_samples)).to(input.device)


def uniform_(self: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers uniform on [a, b)."""
    if a > b:
        raise RuntimeError(f"uniform_: the range [{a}, {b}) is empty")
    unit = _draw(self.shape, _float_type("uniform_", self.dtype), self.device, generator)
    return assign(self, unit * (b - a) + a)


def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with normal numbers."""
    return assign(self, normal(mean, std, self.shape, generator=generator, dtype=self.dtype, device=self.device))


def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with exponential numbers of mean `1 / lambd`."""
    unit = _draw(self.shape, _float_type("exponential_", self.dtype), self.device, generator)
    return assign(self, (-unit).log1p() / -lambd)


def bernoulli_(self: Tensor, p: Any = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones at probability `p`, and zeros otherwise."""
    return assign(self, bernoulli(self, p, generator=generator))


def random_(
    self: Tensor, low: int | None = None, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill with integers uniform on [low, to). One bound is the upper one; with none, all that the type holds."""
    kind = self.dtype
    if low is None and to is None and kind is not dtypes.bool:
        to = 1 + (int(2 / dtypes.finfo(kind).eps) if kind.is_floating_point else dtypes.iinfo(kind).max)
    elif to is None:
        low, to = 0, 2 if low is None else low
    return assign(self, randint_like(self, low or 0, to, generator=generator))
