"""The examples for detection, faces, style and filters, for a few steps each on files made here."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import pyconv
from pyconv import nn
from pyconv.utils.data import TensorDataset


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Runs an example in an empty folder, with some of its globals replaced, and gives its lines."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.chdir(tmp_path)

    def run(command, **replaced):
        monkeypatch.setattr(sys, "argv", [*command.split(), "--device=cpu"])
        example = importlib.import_module(sys.argv[0])
        for name, value in replaced.items():
            monkeypatch.setattr(example, name, value)
        example.main()
        return capsys.readouterr().out.splitlines()

    return run


def figure(line, name):
    assert line.startswith(f"{name}: ")
    return float(line.split()[-1])


def test_detect_learns_a_labelled_folder(run):
    rng = np.random.default_rng(0)
    for part, count in (("train", 24), ("val", 4)):
        for kind in ("images", "labels"):
            Path("set", kind, part).mkdir(parents=True)
        for number, (x, y) in enumerate(rng.integers(0, 24, (count, 2))):
            image = Image.new("RGB", (48, 40))
            image.paste(["red", "blue"][number % 2], (x, y, x + 16, y + 16))
            image.save(f"set/images/{part}/{number}.png")
            Path(f"set/labels/{part}/{number}.txt").write_text(f"{number % 2} {(x + 8) / 48} {(y + 8) / 40} 0.333 0.4")
    lines = run("detect --data set --size 24 --stride 4 --steps 60 --batch-size 8 --save model.pt")
    assert figure(lines[-1], "mAP@0.5") > 0.9
    assert pyconv.load("model.pt")["classes"] == ["0", "1"] and Path("detect.png").exists()


def test_the_boxes_of_a_scene_fit_its_digits(run):
    digits = pyconv.zeros(2, 1, 28, 28)
    digits[0, :, 4:24, 9:19] = digits[1, :, 9:19, 4:24] = 1
    scenes = importlib.import_module("detect").Scenes(TensorDataset(digits, pyconv.arange(2)), 10, 96, 0)
    for index in range(len(scenes)):
        (image, target), inside = scenes[index], np.zeros((96, 96), bool)
        for (left, top, right, bottom), label in zip(target["boxes"], target["labels"]):
            inside[top:bottom, left:right] = True
            assert label == (right - left > bottom - top)
        assert inside.any() and np.array_equal(image[0].numpy() > 0.5, inside)


def test_faces_tells_patterns_apart(run, monkeypatch):
    rng = np.random.default_rng(0)
    bands = rng.random((12, 16, 1)).repeat(3, 0) * 0.9 + rng.random((36, 16, 16)) * 0.1
    orl = SimpleNamespace(images=bands, target=np.arange(12).repeat(3))
    monkeypatch.setattr("sklearn.datasets.fetch_olivetti_faces", lambda: orl)
    lines = run("faces --download --steps 10", SIZE=(16, 16))
    assert lines[0].startswith("9 people") and figure(lines[-1], "verification accuracy") > 0.9
    assert Path("faces.png").exists()


def test_style_keeps_the_contents_shape(run):
    for name, size in (("content", (60, 40)), ("painting", (50, 70))):
        Image.effect_noise(size, 50).save(f"{name}.png")
    network = SimpleNamespace(features=nn.Sequential(nn.Conv2d(3, 4, 3), *(nn.ReLU() for _ in range(25))))
    run("style content.png painting.png --size 32 --steps 2", models=SimpleNamespace(vgg16=lambda weights: network))
    with Image.open("style.png") as result:
        assert result.size == (48, 32)


def test_filters_tells_an_x_from_an_o(run):
    lines = run("filters")
    assert lines[0].startswith("Scribble 1 is an X") and lines[1].startswith("Scribble 2 is an O")
    assert sorted(path.name for path in Path("filters").iterdir()) == ["edges.png", "templates.png"]
