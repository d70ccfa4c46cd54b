"""Agents, a background writer and an editor share a workspace, and every traced action undoes alone."""

import threading
from concurrent.futures import ThreadPoolExecutor

from interlock_common.tracer.tracer import is_tracing_available
from support.checks import get_state, read_tree, require_available, wait_until

AGENT_NAMES = ("ada", "bob", "cyd", "dee")
COMMAND_LINES = (
    "echo edit >> {0}/main.py",
    "mkdir {0}/build && cp {0}/main.py {0}/build/",
    "sed -i s/edit/change/ {0}/main.py",
    "mv {0}/build {0}/dist && rm {0}/old.py",
)


def test_concurrent_agents_undo_every_action_without_naming_paths(flow_server):
    require_available(not is_tracing_available(), "write tracing")
    server, is_finished = flow_server, threading.Event()
    server.write_files({f"{name}/{file}": b"v1\n" for name in AGENT_NAMES for file in ("main.py", "old.py")})
    before = {name: read_tree(server.root / name) for name in AGENT_NAMES}

    def run_command(agent, line, **options):
        action = agent.run(line, **options)
        if get_state(action) == "PENDING":
            return server.reviewer.approve(action.id, action.digest, detach=True)
        return action

    def save_notes():
        save_count = 0
        while not is_finished.wait(0.01):
            save_count += 1
            (server.root / "notes.md").write_text(f"save {save_count}")
        return save_count

    def run_and_undo(name):
        agent = server.create_client(name, "agent")
        actions = [agent.wait(run_command(agent, line.format(name)).id) for line in COMMAND_LINES]
        for action in reversed(actions):
            assert {touched.path.partition("/")[0] for touched in action.paths} == {name}
            assert get_state(agent.undo(action.id)) == "EXECUTED"

    writer = run_command(server.agent, "while echo line >> dev.log; do sleep 0.02; done", background=True)
    wait_until((server.root / "dev.log").exists)
    with ThreadPoolExecutor(len(AGENT_NAMES) + 1) as pool:
        editor = pool.submit(save_notes)
        try:
            list(pool.map(run_and_undo, AGENT_NAMES))
        finally:
            is_finished.set()
    assert {name: read_tree(server.root / name) for name in AGENT_NAMES} == before

    server.reviewer.cancel(writer.id)
    server.undo_action(server.reviewer.wait(writer.id))
    assert not (server.root / "dev.log").exists()
    assert (server.root / "notes.md").read_text() == f"save {editor.result()}"
