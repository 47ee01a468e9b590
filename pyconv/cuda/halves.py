"""Operations lower 16-bit tensors to float32 steps between conversions. The GPU's tuned kernels convert for
themselves, and multiply 16-bit operands on tensor cores, so these passes hand them the 16-bit memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from pyconv import dtypes
from pyconv.cuda.steps import HALVES, Flow, count_uses, is_tuned, laid_out_alike, moved, rearranged
from pyconv.engine.lowering import Array, Block, Step

SMALL_WEIGHT = 1 << 20  # bytes
SHORT_PRODUCT = 1 << 24  # multiplications that take less time than converting their factors first

# The tensors that each kernel takes in 16 bits. A product's two factors come first.
MAPS = {
    "matmul": ("a", "b", "bias", "c"),
    "matmul_update": ("a", "b"),
    "linear_loss": ("x", "w", "bias", "dx"),
    "conv_forward": ("x", "w", "scale", "bias", "residual", "y"),
    "conv_input_grad": ("dy", "w", "addend", "dx"),
    "conv_weight_grad": ("x", "dy", "dw", "dbias"),
    "conv_weight_grad_update": ("x", "dy"),
    "pool_forward": ("x", "y"),
    "pool_grad": ("dy", "dx"),
    "batch_norm_stats": ("x",),
    "batch_norm_apply": ("x", "residual", "y"),
    "batch_norm_grad": ("x", "residual", "dy", "dx", "dresidual"),
}


def read_halves(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Where a step reads a float32 copy of a 16-bit array, let it read 16 bits."""
    writes = _count_writes(steps)
    originals: dict[Block, Array] = {}
    result: list[Step] = []
    for step in steps:
        narrow = {
            name: moved(step.reads[name], originals[step.reads[name].block])
            for name in _maps_of(step)
            if name in step.reads and step.reads[name].block in originals
        }
        if narrow and _is_long_product(step) and not _suits_tensor_cores(step, narrow):
            narrow = {name: array for name, array in narrow.items() if name not in MAPS[step.kernel][:2]}
        result.append(step._replace(reads=step.reads | narrow))
        if step.kernel != "copy":
            continue
        x, y = step.reads["x"], step.writes["y"]
        if x.dtype in HALVES and y.dtype is dtypes.float32 and y.fills_block() and writes[y.block] == 1:
            if not laid_out_alike(x, y) or writes[x.block] > 1:
                x = y._replace(block=Block(y.block.nbytes // 2), dtype=x.dtype)
                result.append(step._replace(writes={"y": x}))
            originals[y.block] = x
    return result


def write_halves(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Where a step's result is only copied to 16 bits, let it write those."""
    uses, writes = count_uses(steps, outputs), _count_writes(steps)
    makers: dict[Block, tuple[int, str]] = {}
    result: list[Step] = []
    for step in steps:
        x, y = (step.reads["x"], step.writes["y"]) if step.kernel == "copy" else (None, None)
        only_copied = x and x.block in makers and uses[x.block] == 2
        if x and y and only_copied and y.dtype in HALVES and writes[y.block] == 1 and laid_out_alike(x, y):
            y.block.reuses.clear()  # a copy may overwrite what it reads, but a layer may not
            at, name = makers[x.block]
            maker = result[at]
            result[at] = maker._replace(writes=maker.writes | {name: moved(maker.writes[name], y)})
            continue
        makers |= {step.writes[name].block: (len(result), name) for name in _maps_of(step) if name in step.writes}
        result.append(step)
    return result


def narrow_early(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Make the 16-bit copies of small weights first. Later, they would wait for some layer to give up its memory."""
    flow = Flow(steps, outputs)
    early = [
        at
        for at, step in enumerate(steps)
        if step.kernel == "copy" and (y := step.writes["y"]).dtype in HALVES and y.block.nbytes <= SMALL_WEIGHT
        if flow.maker(y) == at and not flow.writers(step.reads["x"]) and not step.reads["x"].block.shift
    ]
    return rearranged(steps, set(early), [(-1, steps[at]) for at in early])


def _count_writes(steps: Sequence[Step]) -> Counter[Block]:
    return Counter(array.block.root for step in steps for array in step.writes.values())


def _maps_of(step: Step) -> Sequence[str]:
    takes = step.kernel in MAPS and step.attributes.get("algorithm") != "im2col" and is_tuned(step)
    return MAPS[step.kernel] if takes else ()


def _is_long_product(step: Step) -> bool:
    if step.kernel == "matmul_update":
        return step.reads["a"].size * step.reads["b"].shape[2] > SHORT_PRODUCT
    return step.kernel == "matmul" or step.attributes.get("algorithm") == "implicit_gemm"


def _suits_tensor_cores(step: Step, narrow: dict[str, Array]) -> bool:
    """Whether both factors have one 16-bit type, in aligned runs of 8. Otherwise TF32 is faster."""
    a, b = (narrow.get(name) for name in MAPS[step.kernel][:2])
    if not a or not b or a.dtype is not b.dtype:
        return False
    runs = [
        size if stride == 1 else stride for each in (a, b) for size, stride in zip(each.shape, each.strides) if size > 1
    ]
    groups = step.attributes.get("groups", 1)
    channels = [array.shape[3] // groups for array in (a, b)] if groups > 1 else []
    return all(count % 8 == 0 for count in (*runs, *channels, a.offset, b.offset))
