"""Runs Interlock inside this program: approves an agent's edit, runs a delivery, and undoes that.

It works in a temporary directory, and needs no server and no model: python examples/embedding.py
"""

import tempfile
from pathlib import Path

from interlock import Client
from interlock.states import state_name
from interlock.v1.delivery_pb2 import DeliveryState
from interlock_common.workflows.archive import pack
from interlock_host.embedding import Embedded, embed

WORKFLOW = """
name = "sort"
version = "1.0.0"

[[steps]]
kind = "action"
id = "sort"
command = "sort -o names.txt names.txt"

[[steps]]
kind = "person"
id = "confirm"
question = "Is the order right?"
"""

# `sort` needs no approval. Every other change waits for this program's approval.
POLICY = """
extends = "review"

[[rule]]
name = "sorting"
decision = "allow"
commands = ["sort"]
"""


def review_edit(interlock: Embedded[Client]) -> None:
    """Proposes an edit as an agent, and approves it as the reviewer."""
    with Client(interlock.address, interlock.agent_token("coder")) as agent:
        action = agent.edit("names.txt", "pear", "plum")
    print("The agent's edit is", state_name(action.state))
    action = interlock.reviewer.approve(action.id, action.digest)
    print("Once approved, it is", state_name(action.state))


def run_delivery(reviewer: Client, workflow: Path) -> str:
    """Publishes `workflow`, runs it to the end and returns the delivery's id."""
    reviewer.publish_workflow(pack(workflow))
    delivery_id = reviewer.create_delivery("sort", "Sort the names.").id
    reviewer.wait_for_delivery(delivery_id)
    print("The delivery asks:", reviewer.delivery_detail(delivery_id).question)
    reviewer.finish_step(delivery_id, "Yes.")
    print("It ends as", DeliveryState.Name(reviewer.wait_for_delivery(delivery_id).state))
    return delivery_id


def main(directory: Path) -> None:
    """Creates the project, workflow, policy and home in `directory`, and runs the example."""
    names = directory / "project" / "names.txt"
    workflow = directory / "sort" / "workflow.toml"
    policy = directory / "policy.toml"
    for path, text in ((names, "pear\napple\n"), (workflow, WORKFLOW), (policy, POLICY)):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    with embed(directory / "home", [names.parent], policy=str(policy)) as interlock:
        review_edit(interlock)
        delivery_id = run_delivery(interlock.reviewer, workflow.parent)
        print("The names are", names.read_text().split())
        interlock.reviewer.abandon_delivery(delivery_id, undo=True)
        print("After its undo they are", names.read_text().split())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
