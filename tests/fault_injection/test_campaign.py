"""One round of the campaign. `make campaign` runs more, and measures throughput."""

import sys

import pytest

from fault_injection.campaign import TARGETS, Campaign
from fault_injection.checkers import list_violations
from fault_injection.workload import REVIEWERS
from support.checks import get_state, require_available

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]


def test_campaign_round_has_no_violation(tmp_path):
    require_available(sys.platform == "linux", "Linux's /proc")
    with Campaign(tmp_path, seed=1) as campaign:
        campaign.run_round()
        campaign.finish()
    history = campaign.history
    assert list_violations(history) == []

    assert sorted(campaign.killed_targets) == sorted(TARGETS)
    outcomes = {(request.kind, get_state(request.responses[-1])) for request in history.requests}
    assert outcomes >= {
        ("edit", "EXECUTED"),
        ("edit", "REJECTED"),
        ("undo", "EXECUTED"),
        ("command", "EXECUTED"),
    }
    assert {decision.reviewer for decision in history.decisions} == set(REVIEWERS)
