"""The export in a team."""

from collections import Counter

from support.checks import wait_until
from support.collector import Collector, get_attributes
from support.team import Team

PARENT = f"00-{'a1' * 16}-{'b2' * 8}-01"


def test_export_fails_over_to_another_replica(tmp_path, postgres):
    def get_exporting_replicas():
        resources = [export.request.resource_spans[0].resource for export in collector.exports]
        return {get_attributes(resource)["service.instance.id"] for resource in resources}

    with (
        Collector() as collector,
        Team(
            tmp_path, postgres.create_database(), telemetry__signals='["traces"]', **collector.settings
        ) as team,
    ):
        team.add("first", "observation")
        team.add("second", directories=[tmp_path / "shop"])
        team.start("first")
        wait_until(lambda: "exports traces" in team["first"].log.read_text())
        team.start("second")
        agent = team.create_client(
            "ada", "agent", "first", workspace="shop", traceparent=PARENT
        )  # This replica forwards the calls.
        reviewer = team.create_client("rex", "reviewer", "second", workspace="shop")
        waiting = agent.write("a", "x")
        ended = reviewer.write("b", "x")
        collector.wait_for_span(ended)
        collector.wait_for_span(last := reviewer.write("c", "x"))
        assert len(get_exporting_replicas()) == 1

        team.kill("first")
        span = collector.wait_for_span(reviewer.approve(waiting.id, waiting.digest))
        assert [child.name for child in collector.list_children(span)] == [
            "wait for a person",
            "run file.write",
        ]
        assert (span.parent_span_id.hex(), len(get_exporting_replicas())) == ("b2" * 8, 2)
        # Only the batch that was in flight at the kill may come twice.
        counts = Counter(entry.trace_id.hex() for entry in collector.spans)
        assert (counts[ended.id], counts[last.id] in (2, 4)) == (2, True)
