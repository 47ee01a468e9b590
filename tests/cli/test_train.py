"""`pyconv train` and `pyconv predict`, on tiny folders."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from pyconv import keras, metrics
from pyconv.cli import main, pictures
from pyconv.cli.recipe import choose
from pyconv.keras.models.trainer import Trainer

SMALL = "--size", "8", "--batch-size", "5"


@pytest.fixture(autouse=True)
def seeded_in_a_folder_of_its_own(tmp_path, monkeypatch):
    keras.utils.set_random_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_plots(monkeypatch):
    """They take longer than the training."""
    for name in ("plot_history", "plot_confusion_matrix"):
        monkeypatch.setattr(metrics, name, lambda *_: None)


def test_train_and_predict(make_folder, tmp_path, capsys):
    classes = ["+1", "=SUM(A1)", "train"]
    folder = make_folder(classes)
    assert main(["train", "pictures", "--epochs", "14", *SMALL]) == 0
    assert "Validation accuracy: 100.0% of 3 images" in capsys.readouterr().out
    written = ["confusion.png", "curves.png", "model.h5", "report.txt", "settings.json"]
    assert sorted(path.name for path in (tmp_path / "runs/pictures").iterdir()) == written

    Image.new("RGB", (90, 40), (50, 200, 50)).save("@new, \x1b.JPG")
    (tmp_path / "broken.png").write_text("<html>")
    assert main(["predict", "runs/pictures", "broken.png", "@new, \x1b.JPG", "--format", "csv", "--top", "2"]) == 1
    printed = capsys.readouterr()
    rows = list(csv.reader(printed.out.splitlines()))
    assert rows[1][:2] == ["'@new, \x1b.JPG", "'=SUM(A1)"] and float(rows[1][2]) > float(rows[2][2]) and len(rows) == 3
    assert "broken.png: it is not an image" in printed.err
    assert main(["predict", "runs/pictures/model.h5", "@new, \x1b.JPG"]) == 0
    assert capsys.readouterr().out.startswith("@new, \\x1b.JPG: =SUM(A1) (")
    assert main(["predict", "runs/pictures/model.h5", str(folder), "--format", "json"]) == 0
    assert [row["label"] for row in json.loads(capsys.readouterr().out)] == np.repeat(classes, 6).tolist()

    assert main(["train", "pictures"]) == 1 and "holds an earlier run" in capsys.readouterr().err
    assert main(["train", "pictures", "--resume"]) == 0 and "finished already" in capsys.readouterr().out


@pytest.mark.parametrize("at_step", [1, 7])
def test_resume_equals_an_unbroken_run(make_folder, monkeypatch, capsys, no_plots, at_step):
    def interrupted(self, data):
        if self.optimizer.iterations == at_step:
            raise KeyboardInterrupt
        step(self, data)

    folder, step, command = make_folder(), Trainer.train_step, ["train", "pictures", "--epochs", "4", *SMALL]
    assert main([*command, "--out", "unbroken"]) == 0
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", interrupted)
        assert main(command) == 130 and "--resume" in capsys.readouterr().err
    assert main(["train", "pictures", "--resume", "--size", "9"]) == 1 and "--size 8" in capsys.readouterr().err
    extra = shutil.copy(folder / "a/0.png", folder / "a/extra.png")
    assert main([*command, "--resume"]) == 1 and "pictures have changed" in capsys.readouterr().err
    extra.unlink()
    monkeypatch.setattr(pictures, "_MEMORY", 0)  # reading the files in each epoch changes nothing
    assert main(["train", "pictures", "--resume"]) == 0
    assert ("Epoch 2/4" in capsys.readouterr().out) == (at_step < 6)
    for a, b in zip(
        *(keras.models.load_model(f"{run}/model.h5").get_weights() for run in ("unbroken", "runs/pictures"))
    ):
        np.testing.assert_array_equal(a, b)


def test_parts_and_choices(make_folder, tmp_path):
    make_folder(count=5, under="set/seg_train"), make_folder("ac", count=1, under="set/Test")
    (tmp_path / "set/seg_pred").mkdir()
    found = pictures.find_pictures(tmp_path / "set", 0, False)
    assert [[label for _, label in part] for part in found[2:]] == [[0, 1, 2], [0, 2]]
    assert len({*found.train, *found.validation}) == 15 == len(found.train) + 3
    assert (choose(found, {}).model, choose(found, {}).size, choose(found, {}).flip) == ("small", 16, True)
    make_folder(count=2, under="set/valid")
    assert list(map(len, pictures.find_pictures(tmp_path / "set", 0, False)[1:])) == [15, 6, 2]
    for path, _ in found.train:
        Image.new("L", (200, 100), 90).save(path)
    assert (choose(found, {}).model, choose(found, {}).flip) == ("resnet18", False)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "is not a folder"),
        (lambda folder: shutil.rmtree(folder / "b"), "the one class 'a'"),
        (lambda folder: (folder / "c").mkdir(), "'c' has no image"),
        (lambda folder: (folder / "b/1.png").write_bytes((folder / "b/1.png").read_bytes()[:90]), "b/1.png"),
    ],
)
def test_a_bad_folder_is_named_in_a_line(make_folder, tmp_path, capsys, spoil, message):
    spoil(make_folder("ab"))
    assert main(["train", "pictures"]) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and not (tmp_path / "runs").exists()


def test_predict_refuses_a_model_whose_input_it_cannot_know(capsys):
    keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten()]).save("m.h5")
    assert main(["predict", "m.h5", "a.png"]) == 1 and "has no class names" in capsys.readouterr().err
