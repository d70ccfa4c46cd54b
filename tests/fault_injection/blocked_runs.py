"""Commands that record their run and then block, so that a kill always finds them running."""

import itertools

from fault_injection.history import Request
from fault_injection.workload import get_file_name, make_counting_command
from interlock import proposals
from interlock.states import is_final
from interlock_common.workflows.archive import pack
from support.checks import get_state
from support.deliveries import get_delivery_state, make_command_step, write_workflow

_numbers = itertools.count(1)


class _BlockedRun:
    """A shell line that appends its tag to a counter file and blocks until `release`."""

    def __init__(self, team, history, workspace):
        self.workspace, self._root = workspace, team.roots[workspace]
        self._tag, self._counter_file = f"held-{next(_numbers)}", get_file_name("held", "tally")
        count_command = make_counting_command(self._tag, self._counter_file)
        self._line = f"{count_command}; while [ -e {self._tag} ]; do sleep 0.1; done"
        self._request = Request(self._tag, "command", workspace, (self._counter_file,))
        history.requests.append(self._request)
        (self._root / self._tag).touch()

    def has_started(self):
        counter_file = self._root / self._counter_file
        return counter_file.exists() and f"{self._tag} " in counter_file.read_text()

    def release(self):
        (self._root / self._tag).unlink()


class BlockedCommand(_BlockedRun):
    """A blocked command. The replica that `client` calls supervises the run."""

    def __init__(self, team, history, workspace, client):
        super().__init__(team, history, workspace)
        self._client, proposal = client, proposals.run(self._line)
        proposal.workspace = workspace
        self._request.responses.append(client.propose(proposal, title=self._tag, detach=True))

    def get_final_state(self):
        self._request.responses.append(action := self._client.get(self._request.responses[0].id))
        return is_final(action) and get_state(action)


class BlockedDelivery(_BlockedRun):
    """A delivery whose only step is a blocked command."""

    def __init__(self, team, history, workspace):
        super().__init__(team, history, workspace)
        self._client = team.create_client("rex", "reviewer", workspace=workspace)
        workflow = write_workflow(
            team.directory / self._tag, [make_command_step(self._line, self._tag)], self._tag
        )
        self._client.publish_workflow(pack(workflow))
        self._delivery = self._client.create_delivery(self._tag, "Count once.")

    def get_final_state(self):
        if (state := get_delivery_state(self._client.delivery(self._delivery.id))) == "RUNNING":
            return None
        self._request.responses += self._client.actions(limit=1, workspaces=[self.workspace])
        return state
