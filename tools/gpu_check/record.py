"""Keeps the results and the log on disk, so that they are whole whenever the run is cut off."""

import json
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from gpu_check.results import Results

RESULTS_NAME = "results.json"
LOG_NAME = "gpu-check.log"


class Record:
    def __init__(self, folder: Path, results: Results) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        moved_to = _keep_earlier_run(folder)
        self.folder = folder
        self.results = results
        self._lock = threading.RLock()
        self._log = (folder / LOG_NAME).open("w", encoding="utf-8")
        self._save()
        if moved_to:
            self.say(f"The results that were here are now in {moved_to}")

    def say(self, text: str) -> None:
        with self._lock:
            print(text, file=self._log, flush=True)
            print(text, flush=True)

    @contextmanager
    def change(self) -> Iterator[None]:
        """Saves what the block does to the results."""
        with self._lock:
            yield
            self._save()

    def _save(self) -> None:
        draft = self.folder / f".{RESULTS_NAME}.part"
        with draft.open("w", encoding="utf-8") as file:
            json.dump(asdict(self.results), file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        os.fsync(self._log.fileno())
        draft.replace(self.folder / RESULTS_NAME)


def _keep_earlier_run(folder: Path) -> Path | None:
    """Time on a GPU is hard to come by, so only results from elsewhere are overwritten."""
    try:
        if json.loads((folder / RESULTS_NAME).read_bytes())["on_hardware"] is False:
            return None
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        pass  # Somebody else's file.
    earlier = Path(tempfile.mkdtemp(prefix="earlier-", dir=folder))
    for name in (RESULTS_NAME, LOG_NAME):
        if (folder / name).exists():
            (folder / name).rename(earlier / name)
    return earlier
