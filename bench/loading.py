"""A pass of a DataLoader that crops, flips and normalises, with no workers and with one a core."""

import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image

import pyconv
from bench.networks import vision_of
from bench.program import published_set
from bench.timing import Entry, Figures, Options, Rows, race

BATCH = 64
TOLERANCE = 1e-2  # resized pixels may differ by one level of a byte
FILES = 256
MEAN, STD = (0.49, 0.48, 0.45), (0.25, 0.24, 0.26)
Sizes = tuple[tuple[int, int], tuple[int, int]]  # the smallest and the largest height and width


def write_jpegs(folder: Path, sizes: Sizes) -> None:
    """Pieces of scikit-learn's two photographs."""
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    for number, photo in zip(range(FILES), itertools.cycle(load_sample_images().images)):
        height, width = rng.integers(*sizes, endpoint=True)
        top, left = rng.integers(np.subtract(photo.shape[:2], (height, width)))
        path = folder / f"class{number % 2}" / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(photo[top : top + height, left : left + width]).save(path, quality=90)


def fixed_batch(lib: ModuleType, dataset: Any) -> list[np.ndarray]:
    T = vision_of(lib).transforms
    dataset.transform = T.Compose([T.Resize(40), T.CenterCrop(32), T.ToTensor(), T.Normalize(MEAN, STD)])
    return [each.numpy() for each in next(iter(lib.utils.data.DataLoader(dataset, BATCH)))]


def one_pass(lib: ModuleType, dataset: Any, images: int, side: int, workers: int) -> Entry:
    """A whole pass is timed, since a loader that works ahead would look too fast on part of one."""
    data, T = lib.utils.data, vision_of(lib).transforms
    results = fixed_batch(lib, dataset)
    crop = T.RandomCrop(32, padding=4) if side == 32 else T.RandomResizedCrop(side)
    dataset.transform = T.Compose([crop, T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)])
    sampler = data.RandomSampler(dataset, num_samples=images)
    loader = data.DataLoader(dataset, BATCH, sampler=sampler, num_workers=workers, persistent_workers=workers > 0)
    return Entry(lambda: sum(len(labels) for _, labels in loader), results)


def compare(make: Callable[[ModuleType], Any], images: int, side: int, options: Options) -> Figures:
    ours, theirs, cores = make(pyconv), make(torch), pyconv.get_num_threads()
    entries = {
        "pyconv": one_pass(pyconv, ours, images, side, 0),
        "pyconv workers": one_pass(pyconv, ours, images, side, cores),
        "default": one_pass(torch, theirs, images, side, 0),
        "workers": one_pass(torch, theirs, images, side, cores),
    }
    return race(entries, TOLERANCE, 0.5 * options.effort)


def from_files(sizes: Sizes, images: int, side: int, options: Options) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        write_jpegs(Path(folder), sizes)
        return compare(lambda lib: vision_of(lib).datasets.ImageFolder(folder), images, side, options)


def rows(options: Options) -> Rows:
    cifar10 = partial(published_set, name="CIFAR10", folder=options.data)
    in_memory: Rows = {"6,400 CIFAR-10 images in memory": partial(compare, cifar10, 6400, 32, options)}
    return (in_memory if options.data else {}) | {
        "2,560 JPEG files of 32×32": partial(from_files, ((32, 32), (32, 32)), 2560, 32, options),
        "512 JPEG files of 500×375, to 224×224": partial(from_files, ((330, 440), (420, 560)), 512, 224, options),
    }
