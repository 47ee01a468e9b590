"""Writing files without ever leaving half of one."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Give a binary file that replaces `path` once it is complete and on the disk. On an error the old file stays."""
    path = os.fspath(path)
    existing = os.stat(path) if os.path.exists(path) else None
    if existing and not stat.S_ISREG(existing.st_mode):  # a pipe or a device cannot be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    if existing and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    draft = os.path.join(folder, f".pyconv-{os.urandom(8).hex()}.tmp")
    mode = stat.S_IMODE(existing.st_mode) if existing else 0o666
    try:
        with open(draft, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if existing:
                _copy_ownership(file.fileno(), existing)
            yield file
        _sync(draft)
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and (error.filename == draft or error.errno == errno.ENOSPC):
            raise OSError(error.errno, error.strerror, path) from None
        raise
    with contextlib.suppress(OSError):  # not every file system can sync a folder
        _sync(folder)


def _copy_ownership(descriptor: int, original: os.stat_result) -> None:
    """As far as this user and file system allow."""
    for owner, group in ((-1, original.st_gid), (original.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(original.st_mode))


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
