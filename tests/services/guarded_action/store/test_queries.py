"""Lists, filters and counts."""

from interlock import proposals
from interlock.v1.guarded_action_pb2 import ListActionsRequest
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock_guarded_action.store import queries
from support.in_process_server import JOB, InProcessServer


async def test_list_actions_applies_each_filter(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        actions_by_name = {
            "a": await server.agent.write("src/a", b"1"),
            "b": await server.create_client("bo", "agent", session="s").write("srcs", b"1"),
            "r": await server.agent.read("src/a"),
            "m": await server.agent.move("src/a", "lib/a"),
            "e": await server.agent.write(".env", b"1"),
            "j": await server.agent.propose(JOB),
        }
        names = {action.id: name for name, action in actions_by_name.items()}
        for expected, filter in [
            ("jemrba", {}),
            ("je", {"states": ["ACTION_STATE_PENDING", "ACTION_STATE_FAILED"]}),
            ("b", {"requester": "bo"}),
            ("b", {"session": "s"}),
            ("j", {"family": "container"}),
            ("ea", {"kind": "write", "requester": "ada"}),
            ("ma", {"path": "src"}),
            ("ma", {"path": "./src//a"}),
            ("m", {"path": "lib/"}),
            ("", {"path": "s%"}),
            ("jem", {"since": actions_by_name["m"].created_at}),
            ("jem", {"ran_since": actions_by_name["m"].run.completed_at}),
            ("je", {"ran_since": actions_by_name["e"].created_at}),
            ("mrba", {"with_run": True}),
            ("", {"workspaces": ["proj"]}),
            ("jemrba", {"workspaces": ["other", "project"], "path": "."}),
        ]:
            assert (
                "".join([names[action.id] async for action in server.agent.actions(**filter)]) == expected
            ), filter
        assert (await server.agent.status()).pending == 2


async def test_list_actions_pages_are_stable_during_inserts(tmp_path):
    async with InProcessServer(tmp_path) as server:
        action_ids = [(await server.agent.write(f"f{n}", b"")).id for n in range(6)]
        actions = GuardedActionServiceStub(server.get_channel("guarded-action", "mo", "monitor"))
        request, pages = ListActionsRequest(page_size=2), []
        while not pages or request.page_token:
            page = await actions.ListActions(request)
            pages.append([action.id for action in page.actions])
            request = ListActionsRequest(page_size=2, page_token=page.next_page_token)
            await server.agent.write("later", b"")
        assert pages == [action_ids[:3:-1], action_ids[3:1:-1], action_ids[1::-1]]


async def test_action_with_many_paths_is_truncated_but_matches_any_path(tmp_path):
    async with InProcessServer(tmp_path) as server:
        action = await server.agent.propose(
            proposals.together(*(proposals.mkdir(f"{n:03}") for n in range(150)))
        )
        assert (len(action.paths), action.path_count) == (100, 150)
        assert [listed async for listed in server.agent.actions(path="149")] == [action]


async def test_directory_filter_pages_are_complete_for_any_recent_path_count(tmp_path, monkeypatch):
    async with InProcessServer(tmp_path) as server:
        expected_ids = []
        for number, directories in enumerate(["a", "ab", "b", "ba", "aab", "b", "a", "bba"]):
            writes = (
                proposals.write(f"{directory}/{number}-{n}", b"") for n, directory in enumerate(directories)
            )
            action = await server.agent.propose(proposals.together(*writes))
            expected_ids += [action.id] * ("a" in directories)
        actions = GuardedActionServiceStub(server.get_channel("guarded-action", "mo", "monitor"))
        for recent in range(1, 25):
            monkeypatch.setattr(queries, "_RECENT_PATH_COUNT", recent)
            request, listed_ids = ListActionsRequest(filter={"path": "a"}, page_size=2), []
            while not listed_ids or request.page_token:
                page = await actions.ListActions(request)
                listed_ids += [action.id for action in page.actions]
                request.page_token = page.next_page_token
            assert listed_ids == expected_ids[::-1], recent
