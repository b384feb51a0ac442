"""Keeps compiled shims where nobody else can change them, since loading one runs its code."""

import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path

from snugfit import _ending
from snugfit.hooks._install import HookError

_MODE = 0o755
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def fetch(name: str, compile_to: Callable[[Path], None]) -> Path:
    """The path to load a shim by. Of several ranks one compiles it and the others wait."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = cache / "snugfit" / "shims"
    try:
        shim = _open_folder(folder) / name
        if not _is_sound_file(shim):
            _add(shim, compile_to)
    except OSError as error:
        raise HookError(
            f"cannot keep the compiled hook in {folder} ({error.strerror}): "
            "set XDG_CACHE_HOME to a folder that only you can write to"
        ) from None
    return shim


def _open_folder(folder: Path) -> Path:
    """A path that leads to the very folder that was checked, whoever can rename those above it."""
    for each in [*reversed(folder.parents), folder]:
        if not each.exists():
            each.mkdir(_MODE, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        facts = os.fstat(descriptor)
        if facts.st_uid == os.geteuid() and facts.st_mode & _OTHERS_WRITE:
            os.fchmod(descriptor, stat.S_IMODE(facts.st_mode) & ~_OTHERS_WRITE)
        if not _is_protected(os.fstat(descriptor)):
            raise PermissionError(errno.EPERM, "another user can write to it")
    except OSError:
        os.close(descriptor)
        raise
    return Path(f"/proc/self/fd/{descriptor}")


def _is_protected(facts: os.stat_result) -> bool:
    """Root can change anything anyway, and often fills the cache of a container's image."""
    return facts.st_uid in (os.geteuid(), 0) and not facts.st_mode & _OTHERS_WRITE


def _is_sound_file(path: Path) -> bool:
    try:
        facts = path.lstat()
    except FileNotFoundError:
        return False
    return stat.S_ISREG(facts.st_mode) and _is_protected(facts)


def _add(shim: Path, compile_to: Callable[[Path], None]) -> None:
    lock = shim.with_suffix(".lock")
    # It may be a link, or another user's, from when the folder was open to others.
    if os.path.lexists(lock) and not _is_sound_file(lock):
        lock.unlink(missing_ok=True)
    with open(os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as locked:
        fcntl.flock(locked, fcntl.LOCK_EX)
        try:
            if not _is_sound_file(shim):
                _build(shim, compile_to)
        finally:
            # Closing alone would leave it locked by a child that was forked meanwhile.
            fcntl.flock(locked, fcntl.LOCK_UN)


def _build(shim: Path, compile_to: Callable[[Path], None]) -> None:
    # A private folder hides the draft from others whatever the umask, and from other machines,
    # which not every shared file system locks out.
    private = _ending.scratch_path(shim.parent, "draft-")
    try:
        private.mkdir(0o700)
        draft = private / shim.name
        compile_to(draft.resolve())  # The compiler does not have our descriptor.
        draft.chmod(_MODE)
        draft.replace(shim)
    finally:
        shutil.rmtree(private, ignore_errors=True)
