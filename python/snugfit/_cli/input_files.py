"""Opens the files that a command is given, and says what they are and what is doubtful in them."""

import sys

from snugfit._cli.output import Output
from snugfit._cli.progress import progress_bar
from snugfit._readers.load import load_trace, load_trace_or_log
from snugfit._readers.log_file import LogFile, open_log
from snugfit._readers.logs.log import Log
from snugfit._readers.run_file import RunFile, choose_device
from snugfit._text import file_name, printable


class InputFiles:
    def __init__(self, output: Output, device: str | None) -> None:
        self._output = output
        self._device = device
        self._warnings: list[str] = []

    def open_run(self, path: str, *, keep_all: bool = False) -> RunFile:
        with progress_bar("Reading") as progress:
            run = choose_device(path, load_trace(path, progress), self._device, keep_all=keep_all)
        self._introduce(run)
        return run

    def open_run_or_log(self, path: str) -> RunFile | LogFile:
        file: RunFile | LogFile
        with progress_bar("Reading") as progress:
            content = load_trace_or_log(path, progress)
            if isinstance(content, Log):
                file = open_log(path, content, self._device)
            else:
                file = choose_device(path, content, self._device)
        self._introduce(file)
        return file

    def warn(self, file: RunFile | LogFile, warnings: list[str]) -> None:
        self._warnings += warnings
        for warning in warnings:
            print(printable(f"snugfit: warning: {file.path}: {warning}"), file=sys.stderr)

    def to_json(self, file: RunFile | LogFile) -> dict[str, object]:
        """The keys on one file, with the warnings about all."""
        return {
            "file": file.path,
            "format": file.source,
            "has_history": file.has_history,
            "trace_device": file.device,
            "trace_devices": file.devices,
            "warnings": self._warnings,
        }

    def _introduce(self, file: RunFile | LogFile) -> None:
        self.warn(file, file.warnings)
        self._output.say(file.describe(), lead=f"{file_name(file.path)}: ")
