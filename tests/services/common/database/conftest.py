"""Runs a test on each database engine."""

import pytest


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def url(request):
    """The `database` setting for each engine. A module's tests share the PostgreSQL database."""
    if request.param == "sqlite":
        return "sqlite:///."
    return request.getfixturevalue("postgres").create_database()
