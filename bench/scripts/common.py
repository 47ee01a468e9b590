"""What the scripts share: their options, pictures to train on, and a report that two libraries can be compared by."""

import argparse
import json
import os
import statistics
import time

import numpy as np
import torch


class Run:
    """Random numbers come from NumPy and starting weights from a file, so that both libraries get the same ones."""

    def __init__(self, description, batch_size, image_size, width):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--steps", type=int, default=20)
        parser.add_argument("--batch-size", type=int, default=batch_size)
        parser.add_argument("--image-size", type=int, default=image_size)
        parser.add_argument("--width", type=int, default=width, help="scales the number of channels")
        parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
        parser.add_argument("--weights", help="start from this checkpoint; it is written if it does not exist")
        self.args = parser.parse_args()
        self.device = torch.device(self.args.device)
        self.rng = np.random.default_rng(0)
        self.losses, self.times = [], []

    def start(self, model):
        path = self.args.weights
        if path and os.path.exists(path):
            model.load_state_dict(torch.load(path, map_location="cpu"))
        elif path:
            torch.save(model.state_dict(), path)
        return model.to(self.device)

    def discs(self, count, classes=10):
        """Noisy pictures of one disc each, whose colour gives the class. Returns pictures, classes and masks."""
        size = self.args.image_size
        labels = self.rng.integers(classes, size=count)
        centres = self.rng.uniform(0.25 * size, 0.75 * size, (2, count, 1, 1, 1))
        rows, columns = np.mgrid[:size, :size]
        masks = np.hypot(rows - centres[0], columns - centres[1]) < size / 4
        colours = np.cos(2 * np.pi * (labels[:, None] / classes + np.arange(3) / 3))
        pictures = masks * colours[:, :, None, None] + self.rng.normal(0, 0.2, (count, 3, size, size))
        return torch.from_numpy(pictures.astype(np.float32)), torch.from_numpy(labels), torch.from_numpy(masks)

    @property
    def samples(self):
        return self.args.steps * self.args.batch_size

    def log(self, loss):
        self.losses.append(loss)
        self.times.append(time.perf_counter())

    def report(self, **figures):
        step_ms = 1000 * statistics.median(np.diff(self.times))
        print(json.dumps({"library": torch.__name__, "losses": self.losses, "step_ms": step_ms, **figures}))
