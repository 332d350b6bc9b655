"""Published clients, unchanged, give the same results on the stand-ins as on their own engines."""

import pytest

from benchmarks import models
from benchmarks.clients import inputs
from benchmarks.clients.running import ClientError, installed, run
from benchmarks.clients.table import CLIENTS
from tests.compat.environments import ENGINES, without
from tests.support import hub, unavailable

QUICK = [client for client in CLIENTS if client.group == "quick"]


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    """The clients with the real engines, and without them."""
    with hub():
        models.minilm(), inputs.piper_voice()
    try:
        full = installed("quick")
    except ClientError as error:
        unavailable(f"cannot install the clients: {error}")
    return full, without(ENGINES, tmp_path_factory.mktemp("bare"), full.path("purelib"))


@pytest.mark.parametrize("client", QUICK, ids=lambda client: client.program)
def test_a_client_needs_no_real_engine(client, environments, tmp_path):
    full, bare = environments
    theirs = run(client, full, tmp_path, on_ferrule=False)
    ours = run(client, bare, tmp_path, on_ferrule=True)
    assert client.distance(ours.results, theirs.results) <= client.limit
