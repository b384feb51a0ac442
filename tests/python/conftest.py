import json
from dataclasses import dataclass

import pytest

from snugfit._cli.main import main


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("SNUGFIT_CONF", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def assert_refused(self, *phrases):
        assert self.status == 2
        assert self.err.startswith("snugfit: error: ")
        assert self.err.count("\n") == 1
        for phrase in phrases:
            assert phrase in self.err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in a scratch folder. A bytes argument becomes a file with that content."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        for word in words:
            if isinstance(word, bytes):
                (tmp_path / "input").write_bytes(word)
        try:
            status = main(["input" if isinstance(word, bytes) else str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def converted(cli, tmp_path):
    """A file's requests as the command understood them, such as ["alloc 8", "free 8"]."""

    def convert(content, *words):
        outcome = cli("convert", content, "-o", "out.csv", *words)
        assert outcome.status == 0, outcome.err
        rows = (line.split(",") for line in (tmp_path / "out.csv").read_text().splitlines())
        return [f"{row[0]} {row[2]}" for row in rows if row[0] in ("alloc", "free", "failed")]

    return convert
