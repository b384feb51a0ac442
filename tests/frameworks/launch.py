"""Starts the processes that these tests look at."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

HERE = Path(__file__).parent
PROGRAMS = HERE / "programs"
SNUGFIT = [sys.executable, "-m", "snugfit"]


def heed_signals():
    """The tests themselves may run in the background, or under nohup."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def run(*command, env=None, status=0, **options):
    result = subprocess.run(
        list(map(str, command)),
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        capture_output=True,
        text=True,
        timeout=900,
        preexec_fn=heed_signals,
        **options,
    )
    assert result.returncode == status, f"{result.stdout}\n{result.stderr}"
    return result


def snugfit_run(*words, **options):
    return run(*SNUGFIT, "run", *words, **options)


def code(text):
    """The command that runs some Python."""
    return sys.executable, "-c", textwrap.dedent(text)


def hooked_tests(*names, env=None, under=(*SNUGFIT, "run", "--limit", "256MiB")):
    files = [HERE / "hooked" / f"test_{name}.py" for name in names]
    pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--confcutdir", HERE / "hooked"]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_ADDOPTS": ""} | (env or {})
    return run(*under, *pytest, *files, env=env)


def shim_command(torch_release):
    """The command that compiles the CUDA shim."""
    program = """
        import json, torch
        from snugfit.hooks import _shims
        from snugfit.hooks._frameworks.torch import shims
        print(json.dumps(_shims.compile_command(shims.recipe(torch, "cuda"))))
        """
    return json.loads(run(*code(program), env=torch_release).stdout)
