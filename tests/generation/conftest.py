from functools import cache

import pytest

from tests.generation.folders import LAYOUTS


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Each layout's folder is written once, and its code is then in the tests' cache."""
    return cache(lambda layout: LAYOUTS[layout](tmp_path_factory.mktemp(layout)))
