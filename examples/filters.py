"""See what convolutions do: edges, padding and stride, and a hand-set network that tells an X from an O.

With --resnet it also draws a pretrained ResNet-18's first filters, their maps, and where it looks.
"""

import argparse
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_sample_image
from training import best_device

import pyconv as torch
from pyconv import Tensor, nn
from pyconv.nn import functional as F
from pyconv.vision import inspection, io, models, transforms

SOBEL = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1])) / 4
SCHARR = torch.outer(torch.tensor([3.0, 10, 3]), torch.tensor([-1.0, 0, 1])) / 16
TEMPLATES = ["#.. .#. ..#", "..# .#. #..", "#.# .#. #.#"]
LETTERS = {
    "X": "......... .#.....#. ..#...#.. ...#.#... ....#.... ...#.#... ..#...#.. .#.....#. .........",
    "O": "......... ...###... ..#...#.. .#.....#. .#.....#. .#.....#. ..#...#.. ...###... .........",
}
SCRIBBLES = [
    "......... .#....#.. ..#...#.. ...#.#... ....#.... ...#.#... ..#...##. ..#...... .........",
    "......... ..####... .#....#.. .#.....#. .#.....#. .#.....#. ..#...#.. ...###... .........",
]


def drawing(rows: str) -> Tensor:
    """One channel, with 1 for ink and -1 for paper."""
    return torch.tensor([[[1.0 if mark == "#" else -1.0 for mark in row] for row in rows.split()]])


def show(
    axes: Axes, values: Tensor, title: str, colors: str = "coolwarm", limits: tuple[float, float] = (-1, 1)
) -> None:
    axes.imshow(values.detach().cpu().numpy(), colors, vmin=limits[0], vmax=limits[1])
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, size=10)


def draw_edges(grey: Tensor, path: Path) -> None:
    figure = Figure((10, 5.4), layout="constrained")
    above, below = figure.subplots(2, 4)

    def slopes(kernel: Tensor) -> Tensor:
        return F.conv2d(grey, torch.stack([kernel, kernel.T])[:, None].to(grey.device))

    show(above[0], grey[0], "Input", "gray", (0, 1))
    show(above[1], slopes(SOBEL)[0], "Sobel: vertical edges", limits=(-0.4, 0.4))
    show(above[2], slopes(SOBEL)[1], "Sobel: horizontal edges", limits=(-0.4, 0.4))
    show(above[3], slopes(SCHARR).norm(dim=0), "Scharr: strength of both", "gray", (0, 0.5))

    small, blur = F.adaptive_avg_pool2d(grey, 32), grey.new_full((1, 1, 3, 3), 1 / 9)
    for axes, (padding, stride) in zip(below, [(0, 1), (1, 1), (1, 2), (1, 4)]):
        result = F.conv2d(small, blur, padding=padding, stride=stride)[0]
        show(axes, result, f"3×3 blur, padding {padding}, stride {stride}\n32 → {len(result)} pixels", "gray", (0, 1))
    figure.savefig(path, dpi=100)


@torch.no_grad()
def template_network() -> nn.Sequential:
    """Each filter scores 1 where its template matches. Each letter's weights are the pooled maps of its model."""
    model = nn.Sequential(
        nn.Conv2d(1, 3, 3, bias=False), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True), nn.Flatten(), nn.Linear(48, 2)
    )
    model[0].weight.copy_(torch.stack([drawing(rows) for rows in TEMPLATES]) / 9)
    ideal = model[:4](torch.stack([drawing(rows) for rows in LETTERS.values()]))
    model[4].weight.copy_(2 * ideal)  # the score is then minus the squared distance, plus the same for both letters
    model[4].bias.copy_(-ideal.square().sum(1))
    return model


@torch.no_grad()
def draw_templates(device: str, path: Path) -> None:
    model, images = template_network().to(device), torch.stack([drawing(rows) for rows in SCRIBBLES]).to(device)
    stages = {
        name: inspection.feature_maps(model, images, layer)
        for name, layer in zip(("Convolution", "ReLU", "Max pool"), model)
    }
    figure = Figure((11, 4.4), layout="constrained")
    for number, (half, chances) in enumerate(zip(figure.subfigures(1, 2, wspace=0.06), model(images).softmax(1))):
        verdict = f"{list(LETTERS)[chances.argmax()]}, with {chances.max().item():.0%}"
        print(f"Scribble {number + 1} is an {verdict}.")
        half.suptitle(f"An {verdict}", weight="bold")
        panels = half.subplot_mosaic([["input", *(f"{name}{row}" for name in ("Filter", *stages))] for row in range(3)])
        show(panels["input"], images[number, 0], "Input", "gray_r")
        for row in range(3):
            show(panels[f"Filter{row}"], drawing(TEMPLATES[row])[0], "" if row else "Filter", "gray_r")
            for name, maps in stages.items():
                show(panels[f"{name}{row}"], maps[number, row], "" if row else name)
    figure.savefig(path, dpi=100)


def draw_resnet(photos: list[Image.Image], device: str, folder: Path) -> None:
    weights = models.ResNet18_Weights.DEFAULT
    model = models.resnet18(weights=weights).to(device).eval()
    images = torch.stack([weights.transforms()(photo) for photo in photos]).to(device)
    inspection.plot_filters(model.conv1, folder / "filters.png")
    inspection.plot_feature_maps(inspection.feature_maps(model, images[:1], "relu"), folder / "maps.png", limit=32)
    with torch.no_grad():
        classes = model(images).argmax(1)
    heatmaps = inspection.grad_cam(model, images, "layer4", classes)
    titles = [weights.meta["categories"][number] for number in classes.tolist()]
    inspection.plot_heatmaps(images, heatmaps, titles, folder / "grad_cam.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", metavar="PHOTO", nargs="*", help="by default, one that comes with scikit-learn")
    parser.add_argument("--resnet", action="store_true", help="downloads its weights on first use")
    parser.add_argument("--device", default=best_device())
    parser.add_argument("--out", type=Path, default=Path("filters"), help="the folder for the pictures")
    args = parser.parse_args()

    photos = list(map(io.load_image, args.photos)) or [transforms.ToPILImage()(load_sample_image("china.jpg").copy())]
    grey = [transforms.Resize(224), transforms.CenterCrop(224), transforms.Grayscale(), transforms.ToTensor()]
    args.out.mkdir(parents=True, exist_ok=True)
    draw_edges(transforms.Compose(grey)(photos[0]).to(args.device), args.out / "edges.png")
    draw_templates(args.device, args.out / "templates.png")
    if args.resnet:
        draw_resnet(photos, args.device, args.out)
    print(f"The pictures are in {args.out}.")


if __name__ == "__main__":
    main()
