"""A picture of a model's layers, drawn by Matplotlib."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from pyconv._files import StrPath
from pyconv._plots import literal, new_figure, saved
from pyconv.keras.layers.base import Node, shapes_of
from pyconv.keras.tensors import as_list

_COLUMN, _ROW = 2.8, 0.8  # inches


def plot_model(
    model: Any,
    to_file: StrPath | None = "model.png",
    show_shapes: bool = False,
    *,
    show_layer_names: bool = False,
) -> Any:
    """Draw a box for each layer, and an arrow for each tensor. Returns the figure."""
    calls = list(dict.fromkeys([*(x.node for x in model.inputs), *model._calls()]))
    rows: dict[Node, int] = {}
    for node in calls:
        rows[node] = max((rows[x.node] + 1 for x in as_list(node.inputs)), default=0)
    columns: dict[Node, int] = {}
    taken: defaultdict[int, int] = defaultdict(int)
    for node in calls:
        columns[node] = taken[rows[node]]
        taken[rows[node]] += 1
    width, height = max(taken.values()), len(taken)
    figure = new_figure(_COLUMN * width + 1, min(_ROW * height, 500))
    axes = figure.subplots()
    axes.set(xlim=(-0.7, width - 0.3), ylim=(height - 0.5, -0.5))
    axes.axis("off")
    boxes = {}
    for node in calls:
        title = type(node.layer).__name__ + f" ({node.layer.name})" * show_layer_names
        label = literal(title + f"\n{shapes_of(node.outputs)}" * show_shapes)
        style = {"boxstyle": "round", "facecolor": "#cfe3f5" if node.layer.weights else "#f2f2f2", "edgecolor": "gray"}
        boxes[node] = axes.text(columns[node], rows[node], label, ha="center", va="center", fontsize=9, bbox=style)
        for source in (x.node for x in as_list(node.inputs)):
            skips = rows[node] - rows[source] > 1 and columns[node] == columns[source]
            arrow = {"arrowstyle": "->", "connectionstyle": f"arc3,rad={2.2 / (rows[node] - rows[source]) * skips}"}
            arrow |= {"patchA": boxes[source].get_bbox_patch(), "patchB": boxes[node].get_bbox_patch()}
            axes.annotate("", (columns[node], rows[node]), (columns[source], rows[source]), arrowprops=arrow)
    return saved(figure, to_file)
