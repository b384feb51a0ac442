"""How the shared pools are set up, and how `snugfit run` tells its descendants."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from snugfit import _core
from snugfit._errors import BadValueError

VARIABLE = "SNUGFIT_RUN"
# These import PyTorch before the job does, and would take the name that is meant for its trace.
LAUNCHERS = {
    "accelerate",
    "accelerate-launch",
    "accelerate.commands.launch",
    "deepspeed",
    "deepspeed.launcher.launch",
    "torch.distributed.launch",
    "torch.distributed.run",
    "torchrun",
}

Limit = int | str | Mapping[str, int | str] | None
TracePath = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Settings:
    host_limit: str | None = None
    cuda_limit: str | None = None
    trace: str | None = None
    guard: bool = False
    report_log: str | None = None
    """Where the processes of one `snugfit run` report. They claim trace names in its folder."""

    @classmethod
    def of(cls, limit: Limit, trace: TracePath, guard: bool) -> "Settings":
        limits = limit if isinstance(limit, Mapping) else {"host": limit, "cuda": limit}
        texts = {kind: str(size) for kind, size in limits.items() if size is not None}
        for kind, size in texts.items():
            if kind not in ("host", "cuda"):
                raise BadValueError(f"a limit is for 'host' or 'cuda', not {kind!r}")
            if "," in size:
                raise BadValueError(f"a limit is one size, such as 8GiB or 80%, not {size!r}")
        path = None if trace is None else os.path.abspath(trace)
        if path is not None:
            _core.check_recording_path(os.fsencode(path))
        return cls(texts.get("host"), texts.get("cuda"), path, bool(guard))

    @classmethod
    def inherited(cls) -> "Settings":
        return cls(**json.loads(os.environ.get(VARIABLE, "{}")))

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    def options(self) -> tuple[str, str]:
        """The option strings of the host's pool and of each GPU's."""

        def text(limit: str | None) -> str:
            return ",".join([f"limit={limit}"] * (limit is not None) + ["guard=on"] * self.guard)

        return text(self.host_limit), text(self.cuda_limit)

    def own_trace(self) -> str:
        """Empty if this process records none."""
        program = next((word for word in sys.orig_argv[1:] if not word.startswith("-")), "")
        return "" if os.path.basename(program) in LAUNCHERS else self.trace or ""
