"""Paint one picture's content in another's style, on the features of a pretrained VGG-16."""

import argparse
import time

from tqdm.auto import tqdm
from training import best_device

import pyconv as torch
from pyconv import Tensor
from pyconv.vision import io, models, style, transforms, utils

MIN_SIZE = 32  # VGG halves a picture four times on the way to its last style layer


def load(path: str, size: int, device: str) -> Tensor:
    return transforms.ToTensor()(transforms.Resize(size)(io.load_image(path)))[None].to(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("content", metavar="CONTENT")
    parser.add_argument("style", metavar="STYLE")
    parser.add_argument("--size", type=int, default=256, help="the shorter side of the result")
    parser.add_argument("--style-size", type=int, help="the shorter side of STYLE; a larger one gives broader strokes")
    parser.add_argument("--style-weight", type=float, default=30)
    parser.add_argument("--optimizer", choices=("lbfgs", "adam"), default="lbfgs")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--weights", default="DEFAULT", help="a name in VGG16_Weights, or a checkpoint's path")
    parser.add_argument("--device", default=best_device())
    parser.add_argument("--out", default="style.png", help="where the result goes")
    args = parser.parse_args()
    if min(args.size, args.style_size or args.size) < MIN_SIZE:
        parser.error(f"--size and --style-size must be at least {MIN_SIZE}")

    content = load(args.content, args.size, args.device)
    painting = load(args.style, args.style_size or args.size, args.device)
    features = models.vgg16(weights=args.weights).features.to(args.device)
    cost = style.StyleCost(content, painting, features, style_weight=args.style_weight)

    start = time.perf_counter()
    with tqdm(total=args.steps, leave=False, disable=None) as progress:
        result = style.stylize(content, cost, args.steps, args.optimizer, callback=lambda _: progress.update())
    utils.save_image(result, args.out)
    print(f"Painted on the {args.device} in {time.perf_counter() - start:.1f} s. The result is in {args.out}.")
    with torch.no_grad():
        print(f"cost: {cost(result).item():.2f}, from {cost(content).item():.2f}")


if __name__ == "__main__":
    main()
