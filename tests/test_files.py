import errno
import os
import stat

import pytest

from pyconv._files import atomic_write
from pyconv._optional import require


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_write_leaves_the_old_file(tmp_path, error):
    path = tmp_path / "model.pt"
    path.write_bytes(b"old")
    with pytest.raises(type(error)), atomic_write(path) as file:
        file.write(b"half")
        raise error
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["model.pt"]


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_links_and_permissions_survive(tmp_path, mode):
    path, link = tmp_path / "model.pt", tmp_path / "latest.pt"
    path.write_bytes(b"old")
    path.chmod(mode)
    link.symlink_to("model.pt")
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink() and path.read_bytes() == b"new" and stat.S_IMODE(path.stat().st_mode) == mode


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(tmp_path / "pipe") as file:
            file.write(b"data")
        assert reader.read() == b"data"


def test_errors_name_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/model.pt"), atomic_write(tmp_path / "absent" / "model.pt"):
        pass


def test_a_missing_dependency_names_its_extra():
    with pytest.raises(ModuleNotFoundError, match=r'pip install "pyconv\[vision\]"'):
        require("pyconv_absent_module", "vision")
