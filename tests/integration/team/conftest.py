import pytest

from support.team import MACHINE, REPLICA, Team


@pytest.fixture(scope="package")
def team(postgres, tmp_path_factory):
    """Two replicas in one home, a machine `a` with only its own services, and `b` with all of them."""
    directory = tmp_path_factory.mktemp("team")
    with Team(directory, postgres.create_database(), "record") as team:
        team.add("hub", *REPLICA)
        team.add("twin", *REPLICA, home="hub")
        team.add("a", *MACHINE, directories=[directory / "a" / "shop"])
        team.add("b", directories=[directory / "b" / "site"])
        team.start()
        yield team
