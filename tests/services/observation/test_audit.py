"""`interlock log --audit`."""

import json

from support.events import list_event_ids, make_action_event, open_watch, publish_events
from support.service_harness import ServiceHarness


def export_audit_log(server, *options):
    result = server.run_cli("log", "--json", "--audit", *options)
    assert (result.returncode, result.stderr) == (0, b"")
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_audit_export_has_every_decision_and_resumes(server):
    action = server.approve_action(server.agent.write("a", "planted text"))
    server.reviewer.freeze()
    server.reviewer.revoke_tokens("bob")
    next(server.monitor.watch(types=["revocation"]))

    events = export_audit_log(server)
    verdicts = [event["action"]["verdict"] for event in events if event.get("actionId") == action.id]
    assert [(v["decision"], v.get("reviewer")) for v in (verdicts[0], verdicts[-1])] == [
        ("DECISION_ASK", None),
        ("DECISION_ALLOW", "rex"),
    ]
    assert all(verdict["rule"] and verdict["decidedAt"] for verdict in verdicts)
    assert {"freeze", "revocation", "workspaceUpdate"} <= {key for event in events for key in event}
    assert "planted" not in json.dumps(events)
    assert export_audit_log(server, "--after", events[2]["cursor"])[: len(events) - 3] == events[3:]

    assert server.run_cli("log", "--audit", "--limit", "5").returncode == 2
    assert server.run_cli("log", "--after", events[2]["cursor"]).returncode == 2


async def test_watch_until_now_ends_with_head_cursor(tmp_path):
    async def export(**request):
        async with open_watch(harness, until_now=True, **request) as messages:
            return [message async for message in messages]

    names = [str(number) for number in range(2100)]
    async with ServiceHarness(tmp_path, "observation") as harness:
        assert list_event_ids(await export()) == []
        await publish_events(harness, *map(make_action_event, names))
        everything, nothing = await export(), await export(filter={"actor": "nobody"})
        assert (list_event_ids(everything), list_event_ids(nothing)) == (names, [])
        assert nothing[-1].cursor == everything[-1].cursor
        assert list_event_ids(await export(after=nothing[-1].cursor)) == []
