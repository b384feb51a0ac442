import os

import pytest
from paths import INSTALLED, PYTHON_VENV, STAND_IN_DRIVER

pytest.register_assert_rewrite("commands", "programs")


@pytest.fixture(autouse=True)
def users_shell(tmp_path, monkeypatch):
    """An empty folder, with today's snugfit installed and the stand-in for a CUDA driver."""
    (package,) = INSTALLED.rglob("snugfit.pc")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SNUGFIT_CONF", raising=False)
    monkeypatch.setenv("PATH", f"{INSTALLED}/bin:{PYTHON_VENV}/bin", prepend=os.pathsep)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(package.parent))
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(INSTALLED))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(STAND_IN_DRIVER))
