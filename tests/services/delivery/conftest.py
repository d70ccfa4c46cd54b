import pytest

from support.deliveries import DeliveryServer


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    with DeliveryServer(tmp_path_factory.mktemp("deliveries")) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """Returns the shared server, switched to a new workspace."""
    return shared_server.reset_workspace()


@pytest.fixture
def scanning_server(tmp_path):
    with DeliveryServer(tmp_path, capture__trace=False) as server:
        yield server.reset_workspace()
