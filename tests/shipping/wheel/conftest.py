import pytest

pytest.register_assert_rewrite("installed")


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CMAKE_INCLUDE_PATH", "PYTHONPATH", "SNUGFIT_CONF"):
        monkeypatch.delenv(name, raising=False)
