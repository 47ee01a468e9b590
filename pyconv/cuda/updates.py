"""Passes that join a GPU plan's optimizer steps: with each other, and with the kernels that make their gradients."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from pyconv import dtypes
from pyconv.cuda.steps import Flow, blocks_of, is_tuned, joined, moved, rearranged
from pyconv.engine.lowering import Array, Block, Step

MOST_UPDATES, MOST_RATES = 32, 128  # that one launch takes
RATE_WORDS = 11  # of one tensor's rates, once they are worked out
SHARED = "step", "rates"  # what an update only reads
LARGE_UPDATE = 1 << 18  # elements; from here on an update is better left early, beside the rest of the backward pass
LONGEST_SUM = 1024  # a linear layer's largest batch; a longer sum is better split among blocks
SMALL_PLAN, SMALL_LAYER = 32 << 20, 1 << 20  # bytes of maps that weight gradients may keep until the end


def share_rates(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Work out the rates of all updates at the start of the plan, in one launch."""
    flow, result = Flow(steps, outputs), list(steps)
    kinds: dict[Hashable, list[int]] = {}
    for at, step in enumerate(steps):
        if _is_tuned_update(step) and ("step" not in step.reads or not flow.writers(step.reads["step"])):
            kinds.setdefault(tuple(step.attributes.items()), []).append(at)
    first = []
    for group in (group for kind in kinds.values() for group in _batches(kind, MOST_RATES)):
        size = len(group) * RATE_WORDS
        rates = Array(Block(4 * size), 0, (size,), (1,), dtypes.float32)
        counts = [{name: array for name, array in steps[at].reads.items() if name == "step"} for at in group]
        parts = {index: steps[at]._replace(reads=counts[index], writes={}) for index, at in enumerate(group)}
        attributes = steps[group[0]].attributes | {"count": len(group)}
        first.append(joined(Step("update_rates", {}, {"rates": rates}, attributes, {}, None), parts))
        for index, at in enumerate(group):
            mine = rates.narrow(0, index * RATE_WORDS, RATE_WORDS)
            result[at] = steps[at]._replace(reads=steps[at].reads | {"rates": mine})
    return first + result


class _Layer(NamedTuple):
    """A weight gradient joined with its updates."""

    step: Step
    replaced: list[int]  # the positions of the gradient, and of the other steps that it stands for
    after: int  # the last step that it must follow
    before: int  # the first that must follow it

    @property
    def held_bytes(self) -> int:
        maps = (array for name, array in self.step.reads.items() if "." not in name)
        return sum(block.nbytes for block in blocks_of(maps))


def merge_gradient_updates(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Let the kernel that finishes a layer's weight gradient also step the weight and the bias.

    A step's memory is used again as soon as it is over, and whatever uses it must then wait in the graph. So where the
    maps are small, the joined step goes to the end of the plan: that gives it a branch of its own.
    """
    flow = Flow(steps, outputs)
    updates = {}  # by the step that makes the gradient, and the name of that result
    for at, step in enumerate(steps):
        if step.kernel == "update" and "rates" in step.reads and (source := _source(flow, at)):
            updates[source] = at
    layers = [layer for maker, name in sorted(updates) if (layer := _join_layer(flow, maker, name, updates))]
    all_small = sum(layer.held_bytes for layer in layers) <= SMALL_PLAN
    end = min(updates.values(), default=0) - 1
    dropped: set[int] = set()
    added = []
    for layer in layers:
        small = all_small or layer.held_bytes <= max(layer.step.reads["param.0"].block.nbytes, SMALL_LAYER)
        after = max(layer.after, end) if small else layer.after
        if after < layer.before and (small or after < end or layer.replaced[0] == end):
            dropped.update(layer.replaced)
            added.append((after, layer.step))
            for name, array in layer.step.writes.items():
                if "." not in name:
                    array.block.reuses.clear()  # a copy may overwrite what it reads, but a product may not
    return rearranged(steps, dropped, added)


def _source(flow: Flow, update: int) -> tuple[int, str] | None:
    """The step whose result, perhaps rounded to 16 bits on the way, serves this update's gradient alone."""
    grad = flow.steps[update].reads["grad"]
    exact, copies = flow.unrounded(grad)
    maker = flow.maker(exact)
    if maker is None or not grad.fills_block() or flow.readers(grad) != [update]:
        return None
    if not all(flow.is_private(flow.steps[copy].reads["x"], copy) for copy in copies):
        return None
    return next((maker, name) for name, array in flow.steps[maker].writes.items() if array.block is exact.block)


def _join_layer(flow: Flow, maker: int, name: str, updates: dict[tuple[int, str], int]) -> _Layer | None:
    gradient = flow.steps[maker]
    sources: dict[str, tuple[int, str]]  # of each gradient that the joined step stores
    if gradient.kernel == "conv_weight_grad" and name == "dw":
        sources = {each: (maker, each) for each in ("dw", "dbias") if each in gradient.writes}
        dy = gradient.reads["dy"]
    elif gradient.kernel == "matmul" and _is_short_and_plain(gradient):
        dy, sources = gradient.reads["a"], {"c": (maker, "c")}
        sums = (at for at, each in updates if each == "y" and _sums_rows(flow, flow.steps[at], dy))
        if (at := next(sums, None)) is not None and _are_alike(flow, updates[maker, "c"], updates[at, "y"]):
            sources["row_sums"] = at, "y"
    else:
        return None
    positions = [updates.get(source, -1) for source in sources.values()]
    if -1 in positions or not is_tuned(gradient) or not _are_alike(flow, positions[0], positions[-1]):
        return None

    writes, replaced, parts = {}, [maker], {}
    for index, ((result, (at, its_name)), position) in enumerate(zip(sources.items(), positions, strict=True)):
        update = flow.steps[position]
        grad = update.reads["grad"]
        writes[result] = moved(flow.steps[at].writes[its_name], grad)
        replaced += [at, position, *flow.unrounded(grad)[1]]
        parts[index] = update._replace(reads={each: array for each, array in update.reads.items() if each != "grad"})
    attributes = gradient.attributes | parts[0].attributes | flow.rounding(flow.steps[positions[0]].reads["grad"])
    step = joined(Step(f"{gradient.kernel}_update", gradient.reads, writes, attributes, {}, gradient.node), parts)

    overwritten = [array for part in parts.values() for each, array in part.reads.items() if each not in SHARED]
    if len(blocks_of(overwritten) - blocks_of(gradient.reads.values())) < len(overwritten):
        return None
    stepped = any(flow.steps[at].kernel == "update" for array in overwritten for at in flow.writers(array))
    if stepped or not flow.is_settled(gradient.reads.values(), maker):
        return None
    # The layer's input gradient reads dy and the old weight.
    earlier = [at for array in (dy, *overwritten) for at in flow.readers(array) if at < min(positions)]
    earlier += [at for array in step.reads.values() for at in flow.writers(array)]
    later = [at for array in step.writes.values() for at in flow.readers(array) + flow.writers(array)]
    return _Layer(step, replaced, max(maker, *earlier), min(set(later) - set(replaced), default=len(flow.steps)))


def _is_short_and_plain(product: Step) -> bool:
    batch, _, depth = product.reads["a"].shape
    plain = product.reads.keys() == {"a", "b"} and product.attributes["activation"] == "none"
    return plain and batch == 1 and depth <= LONGEST_SUM


def _sums_rows(flow: Flow, step: Step, a: Array) -> bool:
    """Whether the step gives the sum of each row of a product's left factor, as a bias's gradient does."""
    if step.kernel != "reduce" or step.attributes["op"] != "sum" or step.attributes.get("squares"):
        return False
    _, rows, depth = a.shape
    columns = flow.narrowest(a).strided((depth, rows), a.strides[:0:-1])
    return flow.narrowest(step.reads["x"]) == columns and step.writes["y"].shape == (1, rows)


def _are_alike(flow: Flow, first: int, second: int) -> bool:
    one, other = flow.steps[first], flow.steps[second]
    return _kind(one) == _kind(other) and flow.rounding(one.reads["grad"]) == flow.rounding(other.reads["grad"])


def merge_updates(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Hold small optimizer steps back, as long as nothing else needs their memory, and run them in few launches."""
    merged: list[Step] = []
    waiting: list[Step] = []
    written: set[Block] = set()
    read: set[Block] = set()

    def release() -> None:
        merged.extend(_join_updates(waiting))
        for each in (waiting, written, read):
            each.clear()

    for step in steps:
        reads, writes = blocks_of(step.reads.values()), blocks_of(step.writes.values())
        waits = _is_tuned_update(step) and step.reads["param"].size < LARGE_UPDATE
        # An update may overwrite what it reads, so two in one launch must share nothing else.
        own = blocks_of(array for name, array in step.reads.items() if name not in SHARED) if waits else set()
        if not written.isdisjoint(reads | writes) or not read.isdisjoint(writes | own):
            release()
        if waits:
            waiting.append(step)
            written |= writes
            read |= reads
        else:
            merged.append(step)
    release()
    return merged


def _is_tuned_update(step: Step) -> bool:
    return step.kernel == "update" and step.reads["param"].dtype is dtypes.float32 and is_tuned(step)


def _kind(update: Step) -> Hashable:
    """What the updates in one launch agree on."""
    return *update.attributes.items(), *update.reads


def _batches(positions: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (positions[at : at + size] for at in range(0, len(positions), size))


def _join_updates(updates: Sequence[Step]) -> Iterator[Step]:
    kinds: dict[Hashable, list[int]] = {}
    for at, step in enumerate(updates):
        kinds.setdefault(_kind(step), []).append(at)
    for group in (group for kind in kinds.values() for group in _batches(kind, MOST_UPDATES)):
        first = updates[group[0]]
        many = Step("update_many", {}, {}, first.attributes | {"count": len(group)}, {}, first.node)
        yield first if len(group) == 1 else joined(many, {index: updates[at] for index, at in enumerate(group)})
