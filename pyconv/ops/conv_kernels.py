"""Which kernels run a pass of a convolution: a fixed rule for each type of device, so that runs repeat."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pyconv import dtypes
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.settings import settings
from pyconv.ops import conv_skipping, conv_strips, conv_winograd
from pyconv.ops.base import Pair

WEIGHT_ORDER = (2, 3, 1, 0)  # (K,C,R,S) is stored as (R,S,C,K)


class Geometry(NamedTuple):
    input: Pair
    output: Pair  # before any pool
    kernel: Pair
    stride: Pair
    padding: Pair  # top, left
    dilation: Pair
    groups: int


class ConvPass(NamedTuple):
    """A pass with its tensors as the `conv_*` kernels take them."""

    name: str  # forward, input_grad or weight_grad
    geometry: Geometry
    reads: dict[str, Array]
    writes: dict[str, Array]
    attributes: dict[str, Any]
    weight: Array | None  # `w` as the user has it, to pack in another way

    @property
    def dimensions(self) -> tuple[int, int, int]:
        """N, C and K."""
        tensors = self.reads | self.writes
        x, y = tensors.get("x") or tensors["dx"], tensors.get("y") or tensors["dy"]
        return x.shape[0], x.shape[3], y.shape[3]

    @property
    def dtype(self) -> dtypes.dtype:
        return next(iter(self.writes.values())).dtype


def direct(b: Builder, call: ConvPass) -> None:
    b.emit(f"conv_{call.name}", call.reads, call.writes, call.attributes)


def _on_cpu(b: Builder, call: ConvPass) -> None:
    if conv_strips.emit(b, call):
        return
    choice, skipping = conv_winograd.choose(call), conv_skipping.estimate(b, call)
    if skipping and (not choice or skipping < choice.full_time):
        direct(b, call._replace(attributes=call.attributes | {"skip_zeros": 1}))
    elif choice:
        conv_winograd.emit(b, call, choice)
    else:
        direct(b, call)


# By device type: emits a pass with the best algorithm, or with `settings.conv_algorithm` where that one applies.
rules: dict[str, Callable[[Builder, ConvPass], None]] = {"cpu": _on_cpu}


def emit(
    b: Builder,
    name: str,
    geometry: Geometry,
    reads: Mapping[str, Array | None],
    writes: Mapping[str, Array | None],
    attributes: Mapping[str, Any],
) -> None:
    """Emit one pass. The weight `w` comes as the user's (K,C,R,S), and all else as the kernels take it."""
    sources = {key: array for key, array in reads.items() if array}
    if "w" in sources:
        kind = dtypes.arithmetic(sources["w"].dtype)
        sources["w"] = b.cached("rsck", sources["w"], lambda b, w: b.dense(w.permute(WEIGHT_ORDER), dtype=kind))
    shape = {key: list(getattr(geometry, key)) for key in ("stride", "padding", "dilation", "output")}
    all_attributes = {**attributes, **shape, "groups": geometry.groups, "tf32": int(settings.tf32)}
    targets = {key: array for key, array in writes.items() if array}
    call = ConvPass(name, geometry, sources, targets, all_attributes, reads.get("w"))
    rules.get(b.device.type, direct)(b, call)
