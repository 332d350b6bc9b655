"""Fixtures and settings that every test shares."""

import os
import sys

import hypothesis
import pytest

from tests import support

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test module imports ONNX Runtime

collect_ignore = [] if sys.platform == "linux" else ["fuzz"]  # it caps memory as only Linux can

hypothesis.settings.register_profile("ferrule", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("ferrule")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Keep compiled programs out of the user's cache, and the user's out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRULE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def corpus():
    return support.corpus()


@pytest.fixture(scope="session", params=["reference", "native"])
def engine(request):
    return request.param
