"""Image files and folders, and pictures of batches."""

import json
import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import pyconv
from pyconv.utils.data import DataLoader, Subset, default_collate
from pyconv.vision import datasets, utils
from pyconv.vision import transforms as T
from pyconv.vision.io import load_image, read_image


def write(root, *names, size=(8, 8)):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(*size, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(root / name)
    return root


def test_exif_orientation_comes_first(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "a").mkdir()
    Image.fromarray(np.uint8([[1, 2, 3], [4, 5, 6]])).save(tmp_path / "a/turned.png", exif=exif)
    assert read_image(tmp_path / "a/turned.png", "L").tolist() == [[[4, 1], [5, 2], [6, 3]]]
    images, _ = next(
        iter(DataLoader(datasets.ImageFolder(tmp_path, T.Compose([T.CenterCrop((1, 2)), T.PILToTensor()]))))
    )
    assert images[0, 0].tolist() == [[5, 2]]


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_scaled(tmp_path, suffix):
    Image.fromarray(np.uint16([[0, 25700, 65535]])).save(tmp_path / f"deep.{suffix}")
    assert read_image(tmp_path / f"deep.{suffix}").tolist() == [[[0, 100, 255]]] * 3


@pytest.mark.parametrize("mode, suffix", [("RGBA", "png"), ("P", "png"), ("P", "gif"), ("CMYK", "jpg"), ("RGB", "bmp")])
def test_modes_become_rgb(tmp_path, mode, suffix):
    Image.new("RGB", (8, 8), (204, 51, 0)).convert(mode).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(load_image(tmp_path / f"a.{suffix}").getpixel((3, 3)), (204, 51, 0), atol=1)


@pytest.mark.skipif("PNGSUITE" not in os.environ, reason="set PNGSUITE to a folder with png/ and json/")
def test_pngsuite():
    files = sorted(Path(os.environ["PNGSUITE"], "png").glob("*.png"))
    assert len(files) > 100
    for path in files:
        expected = np.reshape(json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text()), (-1, 4))[:, :3]
        expected = expected / 257 if path.stem.endswith("16") else expected
        np.testing.assert_allclose(np.reshape(load_image(path), (-1, 3)), expected, atol=1, err_msg=path.name)


def test_what_counts_as_a_class_and_a_sample(tmp_path):
    write(tmp_path, "cat/a.JPG", "cat/b.Jpeg", "cat/deeper/c.png", "dog/d.png", ".ipynb_checkpoints/e.png")
    write(tmp_path, "cat/.ipynb_checkpoints/a.png", "dog/._d.png", "__MACOSX/dog/d.png")
    (tmp_path / "dog/notes.txt").touch()
    (tmp_path / "dog/loop").symlink_to(tmp_path / "dog")
    folder = datasets.ImageFolder(tmp_path)
    assert (folder.class_to_idx, folder.targets) == ({"cat": 0, "dog": 1}, [0, 0, 0, 1])
    with pytest.raises(FileNotFoundError, match="no class folder"):
        datasets.ImageFolder(tmp_path / "cat/deeper")


def test_held_out_folders_keep_the_training_numbers(tmp_path):
    write(tmp_path, *(f"{part}/0.png" for part in ("train/a", "train/b", "train/c", "val/a", "val/c", "other/c")))
    assert datasets.ImageFolder(tmp_path / "val").targets == [0, 2]
    assert datasets.ImageFolder(tmp_path / "other", classes=["a", "b", "c"]).targets == [2]
    (tmp_path / "val/b").mkdir()
    assert datasets.ImageFolder(tmp_path / "val").targets == [0, 2]
    with pytest.raises(ValueError, match="'d'"):
        datasets.ImageFolder(write(tmp_path, "val/d/0.png") / "val")


def test_a_cut_jpeg_is_named_or_skipped(tmp_path):
    cut = write(tmp_path, "a/cut.jpg", "a/whole.jpg", size=(64, 64)) / "a/cut.jpg"
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    for workers in (0, 1):
        with pytest.raises(OSError, match=str(cut)):
            list(DataLoader(datasets.ImageFolder(tmp_path, T.ToTensor()), num_workers=workers))
    with pytest.warns(UserWarning, match=str(cut)):
        folder = datasets.ImageFolder(tmp_path, skip_broken=True)
    assert (len(folder), list(folder.skipped)) == (1, [str(cut)])


@pytest.fixture
def photos(tmp_path):
    write(tmp_path, "a/0.png", "a/1.png", "a/2.png", size=(20, 31))
    return write(tmp_path, "b/0.png", "b/1.png", size=(26, 18))


def pil_only(image):
    assert isinstance(image, Image.Image)
    return image.transpose(Image.FLIP_TOP_BOTTOM)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "steps",
    [
        [T.Resize(16), T.CenterCrop(12), T.Grayscale(), T.ToTensor(), T.Normalize(0.5, 0.2)],
        [T.ToTensor(), T.Resize((9, 9)), T.Lambda(lambda x: x * 2)],
        [T.CenterCrop(12), pil_only, T.ToTensor()],
        [pil_only, T.CenterCrop(12), T.PILToTensor()],
    ],
)
def test_batches_equal_their_samples(photos, steps, workers):
    dataset = Subset(datasets.ImageFolder(photos, T.Compose(steps)), [4, 0, 1, 3])
    ((images, labels),) = DataLoader(dataset, 4, num_workers=workers)
    expected = default_collate([dataset[index] for index in range(4)])
    assert (images.dtype, labels.dtype, labels.tolist()) == (expected[0].dtype, pyconv.int64, [1, 0, 0, 1])
    np.testing.assert_array_equal(images.view(4, -1).numpy(), expected[0].view(4, -1).numpy())


def test_unequal_sizes_need_a_collate_function(photos):
    dataset = datasets.ImageFolder(photos, T.ToTensor(), target_transform=str)
    with pytest.raises(RuntimeError, match="resize"):
        list(DataLoader(dataset, 5))
    (samples,) = DataLoader(dataset, 5, collate_fn=list)
    assert [(image.shape[1], label) for image, label in samples] == [(20, "0")] * 3 + [(26, "1")] * 2


def test_seeded_runs_repeat_whoever_decodes(photos):
    def run(seed, workers):
        pyconv.manual_seed(seed)
        steps = [T.RandomResizedCrop(8), T.ColorJitter(0.5, hue=0.2), T.ToTensor(), T.RandomErasing(value="random")]
        loader = DataLoader(datasets.ImageFolder(photos, T.Compose(steps)), 2, shuffle=True, num_workers=workers)
        return [images.tolist() for _ in range(2) for images, _ in loader]

    first = run(0, 0)
    assert first == run(0, 0) == run(0, 2)
    assert first != run(1, 0) and first[:3] != first[3:]


def test_decoding_runs_a_little_ahead_and_stops():
    decoded = []

    class Counting(datasets.FakeData):
        def _pixels(self, index):
            decoded.append(threading.current_thread())
            return super()._pixels(index)

    batches = iter(DataLoader(Counting(10_000, (3, 80, 80), transform=T.ToTensor()), 2))
    next(batches)
    deadline = time.monotonic() + 10
    while len(decoded) < 5 and time.monotonic() < deadline:
        time.sleep(0.01)
    del batches
    for thread in set(decoded):
        if thread is not threading.main_thread():
            thread.join(10)
            assert not thread.is_alive()
    assert 5 <= len(decoded) <= 1 + 2 * 13


@pytest.mark.parametrize("shape", [(5, 3, 4, 6), (3, 1, 4, 4), (3, 4, 5), (4, 5)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nrow": 2, "padding": 1, "pad_value": 0.5},
        {"normalize": True},
        {"normalize": True, "value_range": (0, 0.5)},
    ],
)
def test_grids(tmp_path, shape, options):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = torchvision.utils.make_grid(torch.tensor(x), **options)
    np.testing.assert_allclose(utils.make_grid(pyconv.tensor(x), **options).numpy(), expected, atol=1e-6)
    utils.save_image(pyconv.tensor(x), tmp_path / "ours.png", **options)
    torchvision.utils.save_image(torch.tensor(x), tmp_path / "theirs.png", **options)
    np.testing.assert_array_equal(load_image(tmp_path / "ours.png"), load_image(tmp_path / "theirs.png"))


def test_postscript_is_not_run(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(OSError, match="a.jpg.*PostScript"):
        pyconv.vision.io.load_image(tmp_path / "a.jpg")
