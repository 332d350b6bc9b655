import pytest

from ferrule.quantizer import measuring
from tests.cli.conftest import cli

__all__ = ["cli"]


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr(measuring, "SECONDS", 0)
