"""Which commit is being checked, also in a copy of the files that has no git."""

import hashlib
import json
import subprocess
from collections.abc import Iterable
from pathlib import Path

from gpu_check import ROOT

STAMP_NAME = "commit.json"


def identify(kit: Path) -> tuple[str | None, bool]:
    """The commit, and whether the files differ from it. Without git, the kit's stamp tells."""
    try:
        return _commit_from_git()
    except (OSError, subprocess.CalledProcessError):
        if not (kit / STAMP_NAME).exists():
            return None, True
    stamp = json.loads((kit / STAMP_NAME).read_bytes())
    return stamp["commit"], stamp["modified"] or _digest(stamp["files"]) != stamp["digest"]


def write_stamp(kit: Path) -> None:
    commit, modified = _commit_from_git()
    files = _git("ls-files", "-z").split("\0")[:-1]
    stamp = {"commit": commit, "modified": modified, "digest": _digest(files), "files": files}
    (kit / STAMP_NAME).write_text(json.dumps(stamp))


def _git(*words: str) -> str:
    # Named, or git would answer for a repository that merely holds this folder.
    command = ["git", "--git-dir", str(ROOT / ".git"), *words]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


def _commit_from_git() -> tuple[str, bool]:
    changes = _git("status", "--porcelain", "--untracked-files=no")
    return _git("rev-parse", "HEAD").strip(), bool(changes)


def _digest(files: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in (ROOT / name for name in files):
        digest.update(path.read_bytes() if path.is_file() else b"")
    return digest.hexdigest()


if __name__ == "__main__":
    from gpu_check.machine import KIT

    write_stamp(KIT)
