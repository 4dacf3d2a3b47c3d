import pytest

from somstream.runtime.storage.database import Database
from somstream.runtime.storage.store import ResultStore
from tests.runtime.helpers import open_broker


@pytest.fixture(params=["mosquitto", "embedded"])
def broker_section(request, tmp_path):
    """The config section of each kind of broker."""
    with open_broker(request.param, tmp_path) as section:
        yield section


@pytest.fixture
def store(tmp_path):
    return ResultStore(Database(tmp_path / "bay.sqlite", durable=False))
