"""Helpers that tests share: comparing arrays, and finding models kept outside the repository."""

import os
import sys
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from benchmarks.models import CACHE, CORPUS
from ferrule import progress

posix_only = pytest.mark.skipif(os.name != "posix", reason="this needs Linux or macOS")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="this needs Linux")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")


@contextmanager
def compilations():
    """Gives a list that gets an entry for each program compiled inside."""
    seen = []
    with progress.watching(lambda label, done, total: done == total and seen.append(label)):
        yield seen


def relative_error(actual, expected):
    """The relative L2 error. Against all zeros it is the absolute one; a NaN makes it NaN."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1.0))


def unavailable(reason):
    """Skip the test or module, except in CI, where everything must be there."""
    if os.environ.get("FERRULE_REQUIRE_CORPUS") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def corpus():
    if not (CORPUS / "MANIFEST.tsv").is_file():
        unavailable(f"no corpus at {CORPUS}: set FERRULE_CORPUS")
    return CORPUS


def suite(name):
    """The folder that holds one of the corpus's suites, such as "litert_ops", unpacked."""
    archive = corpus() / "suites" / f"{name}.tar.xz"
    folder = CACHE / f"{name}-{archive.stat().st_size}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch, tarfile.open(archive) as tar:
            tar.extractall(scratch, filter="data")
            with suppress(OSError):  # another worker got there first
                Path(scratch, name).rename(folder)
    assert folder.is_dir()
    return folder


@contextmanager
def hub():
    """Wrap downloads from Hugging Face: `with hub(): path = models.minilm()`."""
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        yield
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        unavailable(f"Hugging Face is unreachable: {error}")
