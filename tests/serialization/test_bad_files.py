"""A damaged or hostile checkpoint gets an error that names it, in little time and memory, and runs no code."""

import io
import os
import pickle
import random
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import pyconv
from pyconv.serialization import CheckpointError

pytestmark = pytest.mark.usefixtures("capped")


def saved(kind):
    state = {"w": torch.ones(2, 3).t(), "n": torch.tensor(3)}
    if kind == "safetensors":
        return safetensors.torch.save({key: value.contiguous() for key, value in state.items()})
    file = io.BytesIO()
    more = {"p": torch.nn.Parameter(torch.ones(2)), "a": np.arange(2.0), "s": {1}, "z": torch.Size([2])}
    torch.save(state | more, file, _use_new_zipfile_serialization=kind == "zip")
    return file.getvalue()


def archive(records, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as out:
        for name, data in records.items():
            out.writestr(f"a/{name}", data)
    return file.getvalue()


def records_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as source:
        return {name.partition("/")[2]: source.read(name) for name in source.namelist()}


@pytest.mark.parametrize("kind", ["zip", "stream", "safetensors"])
def test_half_a_file_is_named(tmp_path, kind):
    data, path = saved(kind), tmp_path / "half.pt"
    for length in (0, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(CheckpointError, match="half.pt"):
            pyconv.load(path)


def test_a_flipped_bit_in_the_weights_is_noticed():
    data = saved("zip").replace(np.float32(1).tobytes(), np.float32(-1).tobytes(), 1)
    with pytest.raises(CheckpointError, match="CRC"):
        pyconv.load(io.BytesIO(data))


@pytest.mark.parametrize("weights_only", [True, False])
def test_code_does_not_run(tmp_path, weights_only):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(CheckpointError, match="mkdir"):
        pyconv.load(io.BytesIO(archive({"data.pkl": pickle.dumps(MakesFolder())})), weights_only=weights_only)
    assert not (tmp_path / "made").exists()


HUGE = b"\x8a\x06" + (2**40).to_bytes(6, "little")


def tensor_pickle(count, size):
    storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\n" + count + b"tQ"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\x00" + size + b"\x85K\x01\x85tR."


HOSTILE = {
    "huge storage": (tensor_pickle(HUGE, b"K\x01"), "wrong size"),
    "tensor past its storage": (tensor_pickle(b"K\x01", HUGE), "reaches element"),
    "huge string": (b"\x8e" + (2**40).to_bytes(8, "little") + b".", "damaged"),
    "huge bytearray": (b"c__builtin__\nbytearray\n" + HUGE + b"\x85R.", "expected a bytes"),
    "huge array": (b"cnumpy\nndarray\n" + HUGE + b"\x85R.", "not a known constructor"),
    "array of objects": (pickle.dumps(np.array([None])), "O8"),
    "key that doubles": (b"})" + b"q\x00h\x00\x86" * 99 + b"Ns.", "parts"),
    "deep key": (b"})" + b"\x85" * 5000 + b"Ns.", "parts"),
    "endless copies": (
        b"c_codecs\nencode\nq\x00V" + b"x" * 100_000 + b"\n\x85q\x01" + b"h\x00h\x01R" * 1000 + b".",
        "far more data",
    ),
    "patched builder": (b"ccollections\nOrderedDict\n}Vbuild\nNsb.", "sets attributes"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_pickles_are_refused(name):
    data, message = HOSTILE[name]
    with pytest.raises(CheckpointError, match=message):
        pyconv.load(io.BytesIO(archive({"data.pkl": data, "data/0": bytes(4)})))


def test_a_huge_memo_index_costs_nothing():
    assert pyconv.load(io.BytesIO(archive({"data.pkl": b"K\x07r\xff\xff\xff\x7f."}))) == 7


def test_compressed_archives_are_not_inflated():
    with pytest.raises(CheckpointError, match="compressed"):
        pyconv.load(io.BytesIO(archive(records_of(saved("zip")), zipfile.ZIP_DEFLATED)))


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        new = rng.choice([rng.randbytes(1), b"\xff" * 4, b"", data[other : other + rng.randint(1, 20)]])
        data[at : at + rng.choice([len(new), len(new), 1])] = new
    return bytes(data)


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize("kind", ["zip", "pickle", "stream", "safetensors"])
def test_random_damage_loads_or_is_refused(kind):
    rng, data, refused = random.Random(0), saved("zip" if kind == "pickle" else kind), 0
    records = records_of(data) if kind == "pickle" else None
    rounds = int(os.environ.get("PYCONV_FUZZ_ROUNDS", 100))
    for _ in range(rounds):
        # The archive's checksums would hide damage to its pickle, so that is damaged before it is packed.
        damaged = archive(records | {"data.pkl": mutated(records["data.pkl"], rng)}) if records else mutated(data, rng)
        try:
            pyconv.load(io.BytesIO(damaged))
        except CheckpointError:
            refused += 1
    assert refused > rounds / 4
