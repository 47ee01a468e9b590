"""`explain`: what the engine ran."""

from __future__ import annotations

from collections.abc import Callable

from pyconv.engine import recorder
from pyconv.engine.lowering import Step
from pyconv.engine.planner import Program


def explain(step: Callable[[], object] | None = None) -> None:
    """Print the last plan: its kernels, their times and threads, its memory, and why it was planned anew.

    With `step`, call it and print every plan that it runs. Only this form times kernels on a GPU.
    """
    recorder.flush()
    programs = [recorder.cache.last] if recorder.cache.last else []
    if step is not None:
        recorder.cache.profiled = programs = []
        try:
            held = step()
            recorder.flush()
            del held
        finally:
            recorder.cache.profiled = None
    print("\n\n".join(map(_describe, programs)) or "Nothing has run yet.")


def _describe(program: Program) -> str:
    seconds, threads = program.plan.seconds, program.plan.threads
    total = f", {sum(seconds) * 1e3:.3f} ms" if seconds else ""
    sizes = program.arena_bytes, program.plan.scratch_bytes, program.output_bytes
    lines = [
        f"Plan on {program.device}: {len(program.steps)} kernels{total}, run {program.runs} times",
        "Memory: {:.1f} MB arena, {:.1f} MB scratch, {:.1f} MB of new results".format(*(n / 1e6 for n in sizes)),
        f"Planned because {program.reason}",
    ]
    for index, step in enumerate(program.steps):
        if index == program.plan.tail:
            lines.append("From here on, Python ran beside the kernels:")
        time = f"{seconds[index] * 1e6:10.1f} us" if seconds else ""
        team = f" on {threads[index]} threads" if threads[index] > 1 else ""
        lines.append(f"{time}  {step.kernel:<22} {_signature(step)}{team}")
    return "\n".join(lines)


def _signature(step: Step) -> str:
    reads, writes = (
        " ".join(f"{name}[{'x'.join(map(str, array.shape))}]" for name, array in arrays.items())
        for arrays in (step.reads, step.writes)
    )
    fused = [step.attributes.get(name, "none") for name in ("activation", "pool")]
    fused += ["skip_zeros"] * step.attributes.get("skip_zeros", 0)
    return f"{reads} -> {writes}" + "".join(f" +{name}" for name in fused if name != "none")
