import numpy as np
import pytest
from PIL import Image

import pyconv
from pyconv import metrics

TRUE = [0, 0, 0, 3, 3]
LOGITS = np.array([[5, 0, 1, 2], [4, 0, 0, 1], [1, 0, 0, 2], [0, 0, 1, 3], [0, 2, 0, 1]], np.float32)


def test_measures():
    batches = list(pyconv.tensor(LOGITS, requires_grad=True).split(3))
    for predictions in (LOGITS, batches, [0, 0, 3, 3, 1]):
        assert metrics.accuracy(pyconv.tensor(TRUE), predictions) == 0.6
        assert metrics.confusion_matrix(TRUE, predictions).tolist() == [[2, 0, 0, 1], [0] * 4, [0] * 4, [0, 1, 0, 1]]
    assert metrics.accuracy(np.eye(4)[TRUE], LOGITS, top_k=2) == 1
    assert metrics.precision(TRUE, LOGITS, average=None).tolist() == [1, 0, 0, 0.5]
    assert metrics.recall(TRUE, LOGITS, average="weighted") == pytest.approx(0.6)
    assert metrics.f1_score(TRUE, LOGITS) == pytest.approx((0.8 + 0 + 0.5) / 3)
    assert "owl      0.500     0.500" in metrics.classification_report(TRUE, LOGITS, ["ant", "bee", "cat", "owl"])


def test_curves_rank_by_probability():
    shifted = LOGITS + [[0], [0], [-9], [0], [9]]
    precision, recall, _ = metrics.precision_recall_curve(TRUE, shifted, label=0)
    assert precision[recall == 1].max() == 1


@pytest.mark.parametrize(
    "targets, predictions, message",
    [
        (LOGITS, TRUE, "come first"),
        (TRUE, [0.2] * 5, "threshold"),
        (TRUE, [0], "N labels"),
        ([7] * 5, LOGITS, "label 7"),
    ],
)
def test_refusals(targets, predictions, message):
    with pytest.raises(ValueError, match=message):
        metrics.accuracy(targets, predictions)


def test_plots(tmp_path):
    names = ["$5 or $\\10", "b", "c", "_other"]
    matrix = metrics.plot_confusion_matrix(TRUE, LOGITS, names, tmp_path / "matrix.png")
    assert matrix.axes[0].images[0].get_array()[0, 0] == 2
    assert Image.open(tmp_path / "matrix.png").width > 400
    assert len(metrics.plot_precision_recall(TRUE, LOGITS, names).legends[0].texts) == 2
    curves = metrics.plot_history({"loss": [2, 1], "val_loss": [3, 2], "learning_rate": [1, 1]})
    assert [len(axes.lines) for axes in curves.axes] == [2, 1]
