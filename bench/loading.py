"""Images a second from a DataLoader that crops, flips and normalises, beside torchvision's on the same cores.

Each library runs in a process of its own, with no workers and with one a core; the better counts. The batches of a
fixed crop are compared first. `photos` are JPEG files of about 500x375, cut from scikit-learn's two photographs.
"""

import argparse
import importlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

BATCH = 64
LIBRARIES = {"torch": "torchvision", "pyconv": "pyconv.vision"}


def write_photos(folder, count):
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    for number, photo in zip(range(count), itertools.cycle(load_sample_images().images)):
        height, width = rng.integers((330, 440), (420, 560))
        top, left = rng.integers(np.subtract(photo.shape[:2], (height, width)))
        path = folder / f"class{number % 2}" / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(photo[top : top + height, left : left + width]).save(path, quality=90)


def measure(library, case, path, seconds, sample):
    data, vision = importlib.import_module(f"{library}.utils.data"), importlib.import_module(LIBRARIES[library])
    T = vision.transforms
    finish = [T.ToTensor(), T.Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26))]
    if case == "cifar10":
        vision.datasets.cifar.check_integrity = lambda *_: True  # any copy will do
    dataset = (vision.datasets.CIFAR10 if case == "cifar10" else vision.datasets.ImageFolder)(path)

    dataset.transform = T.Compose([T.Resize(40), T.CenterCrop(32), *finish])
    np.save(sample, next(iter(data.DataLoader(dataset, BATCH)))[0].numpy())

    crop = T.RandomResizedCrop(224) if case == "photos" else T.RandomCrop(32, padding=4)
    dataset.transform = T.Compose([crop, T.RandomHorizontalFlip(), *finish])
    rates = {}
    for workers in (0, len(os.sched_getaffinity(0))):
        sampler = data.RandomSampler(dataset, num_samples=10**8)
        batches = iter(data.DataLoader(dataset, BATCH, sampler=sampler, num_workers=workers))
        for _ in range(4):  # start the workers, and use up their lead
            next(batches)
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds or count % 2:
            next(batches)
            count += 1
        rates[workers] = round(count * BATCH / elapsed)
        del batches
    print(json.dumps(rates))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", metavar="DIR", help="the folder that holds cifar-10-batches-py")
    parser.add_argument("--small-jpegs", metavar="DIR", help="an image folder of 32x32 files, such as CIFAR-10's")
    parser.add_argument("--photos", type=int, default=256, help="how many to write; 0 leaves them out")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure(*args.measure[:3], args.seconds, args.measure[3])

    with tempfile.TemporaryDirectory() as scratch:
        cases = {"cifar10": args.cifar10, "small-jpegs": args.small_jpegs, "photos": args.photos and scratch}
        if args.photos:
            write_photos(Path(scratch), args.photos)
        print("case         torchvision (by workers)     pyconv (by workers)          ratio of the best")
        for case, path in filter(lambda entry: entry[1], cases.items()):
            rates, samples = [], [os.path.join(scratch, f"{library}.npy") for library in LIBRARIES]
            for library, sample in zip(LIBRARIES, samples):
                command = [
                    sys.executable,
                    __file__,
                    f"--seconds={args.seconds}",
                    "--measure",
                    library,
                    case,
                    path,
                    sample,
                ]
                rates.append(json.loads(subprocess.check_output(command)))
            np.testing.assert_allclose(*map(np.load, samples), atol=1.01 / 255 / 0.24)  # one level of a byte
            theirs, ours = rates
            print(f"{case:13}{theirs!s:29}{ours!s:29}{max(ours.values()) / max(theirs.values()):.1f}x", flush=True)


if __name__ == "__main__":
    main()
