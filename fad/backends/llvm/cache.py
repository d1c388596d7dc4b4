"""The cache of object code in the folder `FAD_CACHE_DIR`, which any number of processes may share without a lock.

An entry is named by a hash of all that its code was made from. It holds a checksum of that name and the code, and then
the code. Loading it runs it, so the folder and the entry must be safe from other users.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

from fad.core.errors import BackendError, warn

MAX_BYTES, MAX_ENTRIES = 256 << 20, 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.fad(\.\w+\.part)?")  # an entry, or one that is being written

_unwritable: set[Path] = set()  # the folders that have had their warning


def cached(key: Callable[[], bytes], generate: Callable[[], bytes]) -> bytes:
    """The result of `generate`, or a stored one. `key()` must hold everything that decides it."""
    folder = _folder()
    if folder is None:
        return generate()
    path = folder / f"{hashlib.sha256(key()).hexdigest()}.fad"
    if (code := _read(path)) is not None:
        return code
    code = generate()
    try:
        _write(path, code)
    except OSError as error:
        if folder not in _unwritable:
            _unwritable.add(folder)
            warn(f"compiled code cannot be saved in FAD_CACHE_DIR ({error}), so later processes will compile it again")
    return code


def _folder() -> Path | None:
    setting = os.environ.get("FAD_CACHE_DIR")
    if not setting:
        return None
    folder = Path(os.path.expanduser(setting))
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        is_safe = _is_private(folder, folder.stat())
    except OSError as error:
        raise BackendError(f"FAD_CACHE_DIR is {setting!r}, which cannot be a folder ({error}); change it") from error
    if not is_safe:
        raise BackendError(
            f"FAD_CACHE_DIR is {setting!r}, where other users may be able to put code for this process to run. Choose "
            "a new folder in your home folder or, if this one is yours, make it private with `chmod go-w`"
        )
    return folder


def _is_private(path: Path, status: os.stat_result) -> bool:
    """Whether only this user and the administrator can write to a file or folder."""
    if not hasattr(os, "geteuid"):  # Windows shows no owner in `stat`, but keeps a user's profile private
        return path.resolve().is_relative_to(Path.home().resolve())
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    """The open file is checked too, since the folder may have been replaced since its own check."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0))) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES or not _is_private(path, status):
                return None
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(path, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # for `_trim`
    return code


def _write(path: Path, code: bytes) -> None:
    """The rename is atomic. The file is not synced, since the checksum finds one that a power cut has damaged."""
    handle, part = tempfile.mkstemp(".part", f"{path.name}.", path.parent)
    try:
        with open(handle, "wb") as file:
            file.write(_checksum(path, code) + code)
        with contextlib.suppress(FileNotFoundError):  # another process has emptied the cache
            os.replace(part, path)
    finally:
        Path(part).unlink(missing_ok=True)
    _trim(path.parent)


def _trim(folder: Path) -> None:
    """Remove the least recently used files beyond the limits. Those that killed writers left behind go the same way."""
    files = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if _OWN_FILE.fullmatch(entry.name):
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat()
                    files.append((status.st_mtime_ns, status.st_size, entry.path))
    total = 0
    for count, (_, size, name) in enumerate(sorted(files, reverse=True), 1):
        total += size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            with contextlib.suppress(OSError):
                os.unlink(name)
