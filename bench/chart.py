"""The headline chart: training steps a second, as multiples of default PyTorch's."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.networks import REFERENCE
from bench.results import PEERS, Results
from bench.tables import number, ratio
from bench.timing import Figures

BARS = {
    "pyconv, the plain loop": "#1769aa",
    "PyTorch's fastest mode (of plain, channels-last and torch.compile)": "#f0a03c",
    "PyTorch, the plain loop": "#b9bec4",
}


def times(row: Figures) -> tuple[float, float, float]:
    return row.values["pyconv"], min(row.values[name] for name in PEERS if name in row.values), row.values["default"]


def draw(results: Results, path: Path) -> None:
    usual = {f"{name}, batch {work.batch}" for name, work in REFERENCE.items()}
    rows = results.groups["training"]
    rows = {name: row for name, row in rows.items() if name in usual} or rows
    figure = Figure(figsize=(8, 1.4 + 0.52 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for index, (label, color) in enumerate(BARS.items()):
        pairs = [(times(row)[2] / times(row)[index], times(row)[index]) for row in rows.values()]
        places = [line + (index - 1) * 0.27 for line in range(len(rows))]
        bars = axes.barh(places, [speed for speed, _ in pairs], 0.25, color=color, label=label)
        texts = [f"{ratio(speed).strip('*')}×   " * (index < 2) + f"{number(time * 1e3)} ms" for speed, time in pairs]
        axes.bar_label(bars, texts, padding=4, fontsize=8, fontweight="normal" if index else "bold")
    axes.set_yticks(range(len(rows)), [name.replace(", ", "\n") for name in rows], fontsize=9)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xticks=[], xmargin=0.18)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_title("Training speed: longer is faster", loc="left", fontweight="bold", pad=20)
    detail = f"Time for a step in float32; {results.machine['hardware']}"
    axes.annotate(detail, (0, 1), (0, 5), "axes fraction", "offset points", fontsize=9, color="#555555")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8, columnspacing=1.2, handlelength=1)
    figure.savefig(path, dpi=130)
