"""Label files and folders in YOLO's format."""

import random
import re

import numpy as np
import pytest
from PIL import Image

from pyconv.vision import transforms
from pyconv.vision.datasets import YOLOFolder, read_yolo_labels

CLEAN = "1 0.5 0.25 0.5 0.5\n0 0.1 0.9 0.2 0.2\n"
BOXES = [[10, 0, 30, 10], [0, 16, 8, 20]]


def write(root, files):
    """None stands for a white image, 40 wide and 20 high."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (40, 20), "white").save(root / name)
        else:
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.strip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", " \n\t\n"),
        CLEAN.replace(" ", "\t "),
        "1.000e+00 .5 2.5e-1 0.50 0.5\n0.0 0.1 0.9 0.2 0.2",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    labels, boxes = read_yolo_labels(write(tmp_path, {"a.txt": text}) / "a.txt")
    assert (labels.tolist(), boxes.tolist()) == ([1, 0], [[0.5, 0.25, 0.5, 0.5], [0.1, 0.9, 0.2, 0.2]])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"0 0.5 0.5 0.1", "5 fields"),
        (b"0 0.5 0.5 0.1 0.1 0.9", "5 fields"),
        (b"0,0.5,0.5,0.1,0.1", "spaces between"),
        (b"0 0,5 0,5 0,1 0,1", "a point"),
        (b"cat 0.5 0.5 0.1 0.1", "numbers"),
        (b"2 0.5 0.5 0.1 0.1", "from 0 to 1;"),
        (b"-1 0.5 0.5 0.1 0.1", "class"),
        (b"0.5 0.5 0.1 0.1 1", "class"),
        (b"0 120 80 30 30", "fractions"),
        (b"0 0.5 0.5 -0.001 0.1", "fractions"),
        (b"0 nan 0.5 0.1 0.1", "fractions"),
        (b"\xff\xfe0\x00", "UTF-8"),
    ],
)
def test_a_malformed_line_gives_its_path_and_number(tmp_path, line, cause):
    path = write(tmp_path, {"a.txt": CLEAN.encode() + b"\r\n" + line}) / "a.txt"
    with pytest.raises(ValueError, match=rf"{re.escape(str(path))}, line 4: .*{cause}"):
        read_yolo_labels(path, 2)


def test_damaged_files_are_read_soundly_or_named(tmp_path, capped):
    rng, path, outcomes = random.Random(0), tmp_path / "a.txt", set()
    pieces = [b"", b"-", b"e999", b"9" * 400, b"inf", b"nan", b"\n", b" ", b"7", "٣".encode()]
    for _ in range(400):
        data = bytearray(CLEAN.encode())
        for at in rng.sample(range(len(data)), rng.randint(1, 3)):
            data[at : at + rng.randrange(3)] = rng.choice([*pieces, rng.randbytes(1)])
        path.write_bytes(data)
        try:
            labels, boxes = read_yolo_labels(path, 10)
        except ValueError as error:
            assert re.match(rf"{re.escape(str(path))}, line \d: .{{10,200}}$", str(error))
            outcomes.add("refused")
        else:
            assert set(labels) <= set(range(10)) and boxes.shape == (len(labels), 4) and abs(boxes - 0.5).max() < 0.52
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("images", "labels", "root", "names"),
    [
        ("images", "labels", ".", {"labels/classes.txt": "\ufeffcat \r\nno\r\n\r\n"}),
        ("images", "labels", "images", {"classes.txt": "cat\nno"}),
        (".", ".", ".", {"obj.names": "cat\nno\n"}),
        ("images/val", "labels/val", "images/val", {"data.yaml": "names:\n  1: no\n  0: cat"}),
        ("valid/images", "valid/labels", "valid", {"data.yaml": "names: [cat, no]"}),
    ],
)
def test_layouts_and_images_without_objects(tmp_path, images, labels, root, names):
    files = dict.fromkeys(f"{images}/{name}" for name in ("a.1.JPG", "b.png", "c.png"))
    files |= {f"{labels}/a.1.TXT": CLEAN, f"{labels}/b.txt": "\n", f"{images}/._a.png": "junk"}
    data = YOLOFolder(write(tmp_path, files | names) / root)
    assert data.classes == ["cat", "no"]
    assert [target["boxes"].shape for _, target in data] == [(2, 4), (0, 4), (0, 4)]
    assert (data[0][1]["boxes"].tolist(), data[0][1]["labels"].tolist()) == (BOXES, [1, 0])


def test_size_scales_boxes_with_the_image(tmp_path):
    data = YOLOFolder(write(tmp_path, {"a.png": None, "a.txt": CLEAN}), transforms.ToTensor(), size=20)
    image, target = data[0]
    assert data.classes == ["0", "1"]
    assert image[0].mean(1).tolist() == [1] * 10 + [0] * 10
    np.testing.assert_allclose(target["boxes"].tolist(), np.array(BOXES) / 2)
    with pytest.raises(ValueError, match="not its boxes"):
        YOLOFolder(tmp_path, transforms.Resize(8))[0]


def test_labels_that_would_be_lost_are_reported(tmp_path):
    with pytest.raises(FileNotFoundError, match="no label file"):
        YOLOFolder(write(tmp_path, {"images/a.png": None, "images/b.png": None}))
    with pytest.warns(UserWarning, match=r"b\.txt\.txt"):
        YOLOFolder(write(tmp_path, {"labels/a.txt": CLEAN, "labels/b.txt.txt": CLEAN}))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"classes.txt": "cat"}, r"a\.txt, line 1: the class"),
        ({"classes.txt": "cat\n\ndog"}, r"classes\.txt, line 2"),
        ({"data.yaml": "names: {1: cat, 2: dog}"}, "numbered from 0"),
        ({"data.yaml": "names: [cat"}, r"cannot read .*data\.yaml"),
    ],
)
def test_bad_class_names(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        YOLOFolder(write(tmp_path, {"a.png": None, "a.txt": CLEAN} | names))
