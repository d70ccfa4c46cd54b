import pytest

from support.agents import CODEX, DUMMY_KEY, OPENCODE, is_offline, rerun_offline
from support.fake_agent import FakeAgent
from support.providers import create_providers, require_confinement


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """Reruns each real-agent test in a second pytest, inside a namespace with no network."""
    if "agent" in pyfuncitem.funcargs and not is_offline():
        pyfuncitem.obj = lambda **_fixtures: rerun_offline(pyfuncitem)
    return (yield)


@pytest.fixture(params=[OPENCODE, CODEX], ids=lambda agent: agent.name)
def agent(request, monkeypatch):
    request.param.require_installed()
    monkeypatch.setenv("SCRIPTED_KEY", DUMMY_KEY)
    return request.param


@pytest.fixture
def fake_agent(tmp_path):
    require_confinement()
    return FakeAgent(tmp_path / "fake")


@pytest.fixture
def providers(tmp_path, fake_agent):
    return create_providers(tmp_path, fake=fake_agent.render_provider_table())
