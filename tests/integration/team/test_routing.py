"""Every process accepts every call, and routes it to the machine that owns its subject."""

import subprocess

import pytest

from interlock import AsyncClient
from interlock.v1.delivery_pb2 import ListDeliveriesRequest
from interlock.v1.file_mutation_pb2 import ListIntentsRequest
from interlock_common.auth.acl import ALLOWED_CALLERS
from interlock_common.workflows.archive import pack
from interlock_host.cluster.router import MERGED, ROUTED
from interlock_host.service_table import OWNERS, PER_MACHINE
from support.checks import assert_raises_reason, get_state, wait_until
from support.deliveries import ASK, get_delivery_state, write_workflow


async def list_id_pages(call, request, field):
    pages = []
    while not pages or request.page_token:
        page = await call(request)
        pages.append([item.id for item in getattr(page, field)])
        request.page_token = page.next_page_token
    return pages


def test_every_per_machine_rpc_has_routing_rule():
    assert ROUTED.keys() | MERGED.keys() == {
        method.name
        for contract, service in OWNERS.items()
        for method in contract.methods
        if service in PER_MACHINE and ALLOWED_CALLERS[f"/{contract.full_name}/{method.name}"] - PER_MACHINE
    }


@pytest.mark.parametrize("process_name", ["hub", "a", "b"])
@pytest.mark.parametrize(("machine", "workspace"), [("a", "shop"), ("b", "site")])
def test_workspace_name_is_routed_from_any_process(team, process_name, machine, workspace):
    client = team.create_client("rex", "reviewer", process_name, workspace=workspace)
    file = team.directory / machine / workspace / f"{process_name}.txt"
    action = team.create_client("ada", "agent", process_name, workspace=workspace).run(
        f"echo made > {file.name}"
    )
    assert (get_state(action), file.read_bytes()) == ("EXECUTED", b"made\n")
    assert [diff.path for diff in client.changes(action.id)] == [file.name]
    assert b"".join(client.backup(action.id, file.name, after=True)) == b"made\n"
    assert get_state(client.undo(action.id)) == "EXECUTED"
    assert not file.exists()


def test_same_path_on_two_machines_resolves_to_callers_machine(team):
    reviewer, path = team.create_client("rex", "reviewer", "hub"), team.directory / "same"
    path.mkdir()
    assert reviewer.add_workspace(path, machine="a").name == "same"
    path.rename(team.directory / "locked-by-a")  # Simulates two machines on one computer.
    path.mkdir()
    assert reviewer.add_workspace(path, machine="b").name == "same-2"

    def write_and_get_workspace(process_name, name):
        return team.create_client("ada", "agent", process_name, workspace=path).write(name, "x").workspace

    team.kill("hub", "twin")  # So that the replica on b answers for a.
    try:
        assert (write_and_get_workspace("a", "1"), write_and_get_workspace("b", "2")) == ("same", "same-2")
    finally:
        team.start("hub", "twin")
    with assert_raises_reason("UNKNOWN_WORKSPACE"):
        write_and_get_workspace("hub", "3")
    reviewer.remove_workspace("same")
    with assert_raises_reason("UNKNOWN_WORKSPACE"):
        write_and_get_workspace("a", "4")
    assert write_and_get_workspace("hub", "5") == "same-2"
    reviewer.remove_workspace(path)


def test_proposal_by_path_is_idempotent_across_processes(team):
    clients = [
        team.create_client("ada", "agent", name, workspace=team.directory / "a" / "shop")
        for name in ("a", "hub")
    ]
    assert len({client.write("once.txt", "x", request_id="once").id for client in clients}) == 1


def test_locate_queries_machines_for_symlink_and_new_worktree(team):
    site, link, worktree = team.directory / "b" / "site", team.directory / "link", team.directory / "fix"
    link.symlink_to(site)
    assert team.create_client("ada", "agent", "hub", workspace=link).locate().workspace.name == "site"
    for arguments in (["init"], ["commit", "--allow-empty", "-m", "Start"], ["worktree", "add", worktree]):
        subprocess.run(["git", *arguments], cwd=site, check=True, capture_output=True)
    assert (
        team.create_client("ada", "agent", "hub", workspace=worktree).write("x", "x").workspace == "site@fix"
    )
    assert team.create_client("rex", "reviewer", "a").remove_workspace("site@fix").machine == "b"


def test_ambiguous_or_unknown_machine_and_workspace_are_rejected(team, tmp_path):
    reviewer = team.create_client("rex", "reviewer", "hub")
    for machine in ("", "nowhere"):
        with assert_raises_reason("INVALID_REQUEST"):
            reviewer.add_workspace(tmp_path, machine=machine)
    with assert_raises_reason("ALREADY_EXISTS"):
        reviewer.add_workspace(tmp_path, "shop", machine="b")
    for workspace in (None, "nowhere", "no\0where", tmp_path):
        with assert_raises_reason("UNKNOWN_WORKSPACE"):
            team.create_client("ada", "agent", "hub", workspace=workspace).write("x", "x")
    only_site = team.issue_token("ada", "agent", workspaces=["site"])
    assert team.create_client("ada", "agent", "a", token=only_site).locate().workspace.name == "site"
    with assert_raises_reason("UNAUTHENTICATED"):
        team.create_client("ada", "agent", "hub", token="wrong").locate()


async def test_intents_are_looked_up_and_paged_across_machines(team):
    agents = [team.create_client("ada", "agent", "hub", workspace=name) for name in ("shop", "site")]
    ids = sorted(agents[number % 3 % 2].claim([f"claimed/{number}"]).id for number in range(7))
    async with AsyncClient(team.get_address("a"), team.issue_token("ada", "agent")) as agent:
        pages = await list_id_pages(agent._files.ListIntents, ListIntentsRequest(page_size=3), "intents")
        assert pages == [ids[:3], ids[3:6], ids[6:]]
        with assert_raises_reason("INVALID_REQUEST"):
            await agent._files.ListIntents(ListIntentsRequest(page_token="W10="))
        assert [(await agent.renew(id[:8])).id for id in ids] == ids
        assert (await agent.release(ids[0])).id == ids[0]
        assert await agent.release(ids[0]) is None
        with assert_raises_reason("NOT_FOUND"):
            await agent.renew(ids[0])
        assert sorted(intent.id for intent in await agent.close_session()) == ids[1:]


async def test_deliveries_are_looked_up_and_listed_newest_first_across_machines(team, tmp_path):
    reviewer, ids = team.create_client("rex", "reviewer", "b"), []
    reviewer.publish_workflow(pack(write_workflow(tmp_path, [ASK])))
    for workspace in ("shop", "site", "shop"):
        id = (
            team.create_client("rex", "reviewer", "hub", workspace=workspace)
            .create_delivery("flow", "Look.")
            .id
        )
        wait_until(lambda start=id[:8]: get_delivery_state(reviewer.delivery(start)) == "WAITING")
        reviewer.add_note(id, f"A note in {workspace}.")
        assert len(list(reviewer.transcript(id, "A note in"))) == 1
        reviewer.abandon_delivery(id)
        ids.insert(0, id)
    assert len(list(reviewer.transcript(search="A note in"))) == 3
    async with AsyncClient(team.get_address("twin"), team.issue_token("mo", "monitor")) as monitor:
        request = ListDeliveriesRequest(page_size=2)
        assert await list_id_pages(monitor._deliveries.ListDeliveries, request, "deliveries") == [
            ids[:2],
            ids[2:],
        ]
    with assert_raises_reason("NOT_FOUND"):
        reviewer.delivery("0" * 32)


def test_dead_machine_is_reported_and_others_stay_available(team):
    agent = team.create_client("ada", "agent", "hub", workspace="site", patience=0)
    dead_machine_agent = team.create_client("ada", "agent", "hub", workspace="shop", patience=0)
    # The retries let the hub discover the machine's new address.
    retrying_agent = team.create_client("ada", "agent", "hub", workspace="shop")
    live_intent, dead_machine_intent = agent.claim(["here"]), retrying_agent.claim(["there"])
    team.kill("a")
    try:
        listed = team.run_cli("b", "workspace", "list")
        assert ("site" in listed.stdout, "shop" in listed.stdout) == (True, False)
        assert "machine a " in listed.stderr
        assert team.run_cli("hub", "pending").returncode == 0  # The working directory is in no workspace.
        assert agent.release(live_intent.id).id == live_intent.id
        for call in (
            lambda: dead_machine_agent.write("x", "x"),
            lambda: dead_machine_agent.release(dead_machine_intent.id),
        ):
            with assert_raises_reason("UNAVAILABLE"):
                call()
    finally:
        team.start("a", keep_address=False)
    assert retrying_agent.release(dead_machine_intent.id).id == dead_machine_intent.id
    assert get_state(retrying_agent.write("back.txt", "x")) == "EXECUTED"
