"""MNIST's and CIFAR's files: as published, as people save them, broken, and downloaded."""

import functools
import gzip
import hashlib
import http.server
import os
import pickle
import struct
import tarfile
import threading

import numpy as np
import pytest

import pyconv
from pyconv.vision import datasets

RNG = np.random.default_rng(0)
DIGITS, LABELS = RNG.integers(256, size=(10, 4, 5), dtype=np.uint8), np.arange(10, dtype=np.uint8)
PLANES = RNG.integers(256, size=(2, 3072), dtype=np.uint8)
NAMES = [f"class{number}" for number in range(10)]


def idx(array):
    return (
        struct.pack(f">3xB{array.ndim}I", array.ndim, *array.shape).replace(b"\0\0\0", b"\0\0\x08", 1) + array.tobytes()
    )


def write_mnist(root, name="train-images-idx3-ubyte", content=None):
    raw = root / "MNIST" / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    (raw / name).write_bytes(idx(DIGITS) if content is None else content)
    (raw / "train-labels-idx1-ubyte").write_bytes(idx(LABELS))


def python2_batch(pixels, labels):
    """A dictionary as Python 2 and an old NumPy pickled it."""

    def text(value):
        return b"T" + struct.pack("<i", len(value)) + value

    dtype = (
        b"cnumpy\ndtype\n"
        + text(b"u1")
        + b"K\0K\1\x87R(K\3"
        + text(b"|")
        + b"NNN"
        + b"J\xff\xff\xff\xff" * 2
        + b"K\0tb"
    )
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    array += b"(K\1" + struct.pack("<cHcH", b"M", len(pixels), b"M", 3072) + b"\x86" + dtype + b"\x89"
    array += text(pixels.tobytes()) + b"tb"
    listed = b"](" + b"".join(b"K" + bytes([label]) for label in labels) + b"e"
    return b"\x80\2}(" + text(b"data") + array + text(b"labels") + listed + b"u."


def write_cifar(root, binary=False):
    folder = root / ("cifar-10-batches-bin" if binary else "cifar-10-batches-py")
    folder.mkdir(parents=True)
    for number, name in enumerate(["test_batch", *(f"data_batch_{i}" for i in range(1, 6))]):
        if binary:
            (folder / f"{name}.bin").write_bytes(np.c_[np.uint8([number, 9]), PLANES].tobytes())
        else:
            (folder / name).write_bytes(python2_batch(PLANES, [number, 9]))
    if binary:
        (folder / "batches.meta.txt").write_bytes("\r\n".join([*NAMES, "", ""]).encode())
    else:
        (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": NAMES}, 2))
    return folder


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", ["-idx3-ubyte", ".idx3-ubyte", "-idx3-ubyte.gz", ".idx3-ubyte.gz"])
def test_idx_content_decides(tmp_path, name, zipped):
    write_mnist(tmp_path, "train-images" + name, gzip.compress(idx(DIGITS)) if zipped else None)
    dataset = datasets.MNIST(tmp_path)
    np.testing.assert_array_equal(dataset.data.numpy(), DIGITS)
    image, label = dataset[3]
    assert (image.mode, image.size, label, type(label)) == ("L", (5, 4), 3, int)


@pytest.mark.parametrize(
    "content, problem",
    [
        (b"<!DOCTYPE html><html>Not found</html>", "not an IDX file.*DOCTYPE"),
        (idx(DIGITS)[:-20], "promises 10 images, but it holds 9"),
        (idx(DIGITS) + b"\0", "holds more"),
        (idx(DIGITS[:9]), "9 images.*10 labels"),
        (gzip.compress(idx(DIGITS))[:99], "ended before"),
        (b"\0\0\x08\3" + b"\xff" * 12, "over 8 GiB"),
        (b"", "not an IDX file"),
    ],
    ids=range(7),
)
def test_broken_idx(tmp_path, content, problem):
    write_mnist(tmp_path, "train-images-idx3-ubyte.gz", content)
    with pytest.raises(RuntimeError, match=f"train-images-idx3-ubyte.gz.*{problem}"):
        datasets.MNIST(tmp_path)


@pytest.mark.parametrize("binary", [False, True])
def test_cifar_formats(tmp_path, binary):
    write_cifar(tmp_path, binary)
    train, test = datasets.CIFAR10(tmp_path), datasets.CIFAR10(tmp_path, train=False)
    np.testing.assert_array_equal(train.data, np.tile(PLANES, (5, 1)).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    assert (train.targets, test.targets, train.classes) == ([1, 9, 2, 9, 3, 9, 4, 9, 5, 9], [0, 9], NAMES)


def test_cifar100(tmp_path):
    (folder := tmp_path / "cifar-100-python").mkdir()
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": NAMES * 10}))
    (folder / "train").write_bytes(pickle.dumps({b"data": PLANES, b"fine_labels": [99, 4], b"coarse_labels": [1, 2]}))
    (folder := tmp_path / "cifar-100-binary").mkdir()
    (folder / "fine_label_names.txt").write_text("\n".join(NAMES * 10))
    (folder / "test.bin").write_bytes(np.c_[np.uint8([[1, 99], [2, 4]]), PLANES].tobytes())
    train, test = datasets.CIFAR100(tmp_path), datasets.CIFAR100(tmp_path, train=False)
    assert train.targets == test.targets == [99, 4]
    np.testing.assert_array_equal(train.data, test.data)


def test_cifar_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (write_cifar(tmp_path) / "test_batch").write_bytes(pickle.dumps({"data": Payload()}))
    with pytest.raises(RuntimeError, match="test_batch.*mkdir"):
        datasets.CIFAR10(tmp_path, train=False)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["train-images-idx3-ubyte", "gzipped", "test_batch", "test_batch.bin", "batches.meta"])
def test_damaged_files_load_or_are_named(tmp_path, name, capped):
    if "batch" in name:
        path, load = write_cifar(tmp_path, name.endswith("bin")) / name, lambda: datasets.CIFAR10(tmp_path, train=False)
    else:
        write_mnist(tmp_path, content=gzip.compress(idx(DIGITS), mtime=0) if name == "gzipped" else None)
        path, load = tmp_path / "MNIST/raw/train-images-idx3-ubyte", lambda: datasets.MNIST(tmp_path)
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(150):
        damaged = bytearray(whole)
        at = int(rng.integers(-30, 170) if len(whole) > 6000 else rng.integers(min(40, len(whole))))
        damaged[at : at + rng.integers(3)] = rng.bytes(rng.integers(3))
        path.write_bytes(damaged)
        try:
            dataset = load()
        except RuntimeError as error:
            assert str(path.parent) in str(error)
            refused += 1
        else:
            assert len(dataset.data) == len(dataset.targets)
    assert refused > 50


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder and its address on a loopback server. A file under cut/ ends early."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            output.write(source.read(50 if self.path.startswith("/cut/") else -1))

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "site").mkdir()
    (folder / "cut").symlink_to(folder)
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_mnist_download(tmp_path, site, monkeypatch, capsys):
    folder, url = site
    resources = []
    for name, _ in datasets.MNIST.resources:
        (folder / name).write_bytes(gzip.compress(idx(DIGITS if "images" in name else LABELS)))
        resources.append((name, hashlib.md5((folder / name).read_bytes()).hexdigest()))

    for mirror, problem in ((url, "checksum"), (url + "cut/", "closed after 50"), (url + "gone/", "404")):
        monkeypatch.setattr(datasets.MNIST, "mirrors", [mirror])
        with pytest.raises(RuntimeError, match=problem):
            datasets.MNIST(tmp_path, download=True)
        assert not os.listdir(tmp_path / "MNIST/raw")
    with pytest.raises(RuntimeError, match="download=True"):
        datasets.MNIST(tmp_path)

    monkeypatch.setattr(datasets.MNIST, "resources", resources)
    monkeypatch.setattr(datasets.MNIST, "mirrors", [url + "cut/", url])
    assert len(datasets.MNIST(tmp_path, download=True)) == 10
    assert "100%" in capsys.readouterr().err
    monkeypatch.setattr(datasets.MNIST, "mirrors", [])
    assert len(datasets.MNIST(tmp_path, train=False, download=True)) == 10


def test_cifar_download_unpacks_only_its_own_files(tmp_path, site, monkeypatch):
    folder, url = site
    batches = write_cifar(folder)
    with tarfile.open(folder / "set.tar.gz", "w:gz") as archive:
        archive.add(batches, batches.name)
        archive.add(batches / "test_batch", "../escaped")
    monkeypatch.setattr(datasets.CIFAR10, "url", url + "set.tar.gz")
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", hashlib.md5((folder / "set.tar.gz").read_bytes()).hexdigest())
    assert len(datasets.CIFAR10(tmp_path / "data", download=True)) == 10
    assert not (tmp_path / "escaped").exists()


def test_checkpoint_from_url(tmp_path, site, monkeypatch):
    folder, url = site
    monkeypatch.setenv("PYCONV_HOME", str(tmp_path / "cache"))
    pyconv.save({"weight": pyconv.ones(2)}, path := folder / "model-00000000.pth")
    with pytest.raises(RuntimeError, match="checksum"):
        pyconv.hub.load_state_dict_from_url(url + path.name, check_hash=True)
    path = path.rename(folder / f"model-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.pth")
    for _ in range(2):
        assert pyconv.hub.load_state_dict_from_url(url + path.name, check_hash=True)["weight"].tolist() == [1, 1]
        path.unlink(missing_ok=True)
