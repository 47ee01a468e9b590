import json

import numpy as np
import pytest
from PIL import Image

from pyconv.keras.tensors import default_device


def assert_same_run(folder, name, ranks):
    expected, *found = (
        json.loads(path.read_text()) for path in [folder / "alone-0.json", *folder.glob(f"{name}-*.json")]
    )
    assert found == [found[0]] * ranks
    np.testing.assert_allclose(found[0], expected, rtol=1e-5, atol=1e-6)


def test_fit_survives_a_kill_and_other_ranks_and_equals_one_process(on_ranks, tmp_path):
    pytest.importorskip("h5py")
    on_ranks("fit_programs.resumable", "alone", ranks=None)
    before = on_ranks("fit_programs.resumable", "job", 2, ranks=2, fails=True)
    assert [before.count(f"Epoch {epoch}/3") for epoch in (1, 2, 3)] == [1, 1, 0]
    after = on_ranks("fit_programs.resumable", "job", ranks=3)
    assert [after.count(f"Epoch {epoch}/3") for epoch in (1, 2, 3)] == [0, 0, 1]
    assert_same_run(tmp_path, "job", 3)
    assert len((tmp_path / "job.csv").read_text().splitlines()) == 4
    assert [path.name for path in tmp_path.glob("job-*.h5")] == ["job-0.weights.h5"]


@pytest.mark.parametrize("device", [default_device().type])  # names the test
def test_fit_shares_out_any_source_of_batches(on_ranks, tmp_path, device):
    on_ranks("fit_programs.other_sources", "alone", ranks=None)
    on_ranks("fit_programs.other_sources", "job", ranks=2)
    assert_same_run(tmp_path, "job", 2)


def test_the_train_command(python, tmp_path):
    pytest.importorskip("h5py")
    noise = np.random.default_rng(0).integers(0, 60, (2, 8, 8, 8, 3), np.uint8)
    for name, images in (("dark", noise[0]), ("light", noise[1] + 190)):
        (tmp_path / "pictures" / name).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / "pictures" / name / f"{number}.png")
    command = "-m", "pyconv", "train", "pictures", "--out", "run", "--epochs", 2, "--size", 8, "--batch-size", 5
    output = python(*command, ranks=2)
    assert [output.count(text) for text in ("2 classes", "Epoch 2/2", "Validation accuracy", "Wrote")] == [1] * 4
    assert (tmp_path / "run" / "model.h5").exists()
    refusal = python(*command, ranks=2, fails=True)
    assert "holds an earlier run" in refusal and "Traceback" not in refusal
