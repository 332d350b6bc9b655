import pytest

from ferrule.compiler import cache
from tests.model.compiling import product, saved


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The default cache, which is empty and has had no warning."""
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_warned", set())
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path, folder):
    return saved(product(), tmp_path / "model.onnx")
