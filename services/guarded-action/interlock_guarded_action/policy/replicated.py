"""One policy for all replicas, stored in their database.

The team's policy is the latest one that any replica was configured with or reloaded. So a replica that has
none, or that restarts with an unchanged one, changes nothing.
"""

import json
from dataclasses import astuple, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.file_mutation_pb2 import LocateResponse
from interlock_common.database import Database, Transaction
from interlock_common.database.outbox import Outbox
from interlock_common.workspace.paths import WORKSPACE_POLICY
from interlock_guarded_action.policy import loader
from interlock_guarded_action.policy.active import ActivePolicy, format_not_applied, make_policy_event
from interlock_guarded_action.policy.evaluator import Policy
from interlock_guarded_action.store.actions import has_any_action
from interlock_guarded_action.store.policy_state import PolicyStateCache

_ACTIVE_KEY = ""  # The `machine` of the row that holds the active policy.
_NO_PATHS = "[]"


@dataclass(frozen=True)
class _MachinePolicy:
    """The operator's policy as one machine has it: a row of `policies`."""

    name: str
    content: bytes
    paths: str  # As JSON. A preset has none.
    problem: str

    @property
    def rules(self) -> tuple[str, bytes | None]:
        """The name and content that identify the rules. A preset's content is None."""
        return self.name, None if self.paths == _NO_PATHS else self.content


@dataclass(frozen=True)
class _StoredWorkspacePolicy:
    """A workspace's policy as a replica last read it: a row of `workspace_policies`."""

    root: str
    files: bytes
    problem: str
    last_good: bytes = b""


_Tables = tuple[dict[str, _MachinePolicy], dict[str, _StoredWorkspacePolicy]]


class ReplicatedPolicy(ActivePolicy):
    """Stores this replica's policies in the database, and applies the team's active policy."""

    def __init__(
        self,
        setting: str | None,
        home: Path,
        machine: str,
        database: Database,
        outbox: Outbox,
        policy_state: PolicyStateCache,
    ) -> None:
        super().__init__(setting, home)
        self._machine = machine
        self._database = database
        self._outbox = outbox
        self._policy_state = policy_state
        self._machine_policies: dict[str, _MachinePolicy] = {}
        self._stored_workspace_policies: dict[str, _StoredWorkspacePolicy] = {}
        database.commit(partial(self._store_machine_policy, machine_policy=self._get_machine_policy()))
        policy_state.register_part(_read_tables, self._on_loaded)

    async def poll_changes(self, database: Database, outbox: Outbox) -> None:
        self._pending_events.clear()  # The commit that changes a table publishes the event.
        roots = {stored.root for stored in self._stored_workspace_policies.values()}
        self._operator_file.reload_policy(
            in_workspace=any(
                name.is_relative_to(root) for name in self._operator_file.list_paths() for root in roots
            )
        )
        if (machine_policy := self._get_machine_policy()) != self._machine_policies.get(self._machine):
            await database.write(partial(self._store_machine_policy, machine_policy=machine_policy))
            await self._policy_state.refresh_parts()

    async def publish_workspace_policy(self, workspace: str) -> None:
        state, stored = self._workspace_states[workspace], self._stored_workspace_policies.get(workspace)
        current = _StoredWorkspacePolicy(
            state.root, LocateResponse(policies=state.files).SerializeToString(), state.problem
        )
        if stored is None or stored.files != current.files:
            await self._database.write(
                partial(self._store_workspace_policy, workspace=workspace, current=current)
            )
            await self._policy_state.refresh_parts()

    def _get_machine_policy(self) -> _MachinePolicy | None:
        own_policy = self._operator_file
        paths = json.dumps([str(name) for name in own_policy.list_paths()])
        return (
            _MachinePolicy(own_policy.path.name, own_policy.content, paths, own_policy.problem)
            if own_policy.is_configured
            else None
        )

    def _store_machine_policy(self, tx: Transaction, machine_policy: _MachinePolicy | None) -> None:
        machine_policies = _read_machine_policies(tx)
        previous, active = machine_policies.get(self._machine), machine_policies.get(_ACTIVE_KEY)
        if machine_policy == previous:
            return
        _replace_machine_policy(tx, self._machine, machine_policy)
        self._policy_state.invalidate_version(tx)
        if machine_policy and not (active and previous and previous.rules == machine_policy.rules):
            next_active = machine_policy
        elif active and (machine_policy or (previous and previous.problem)):
            next_active = replace(active, problem=machine_policy.problem if machine_policy else "")
        else:
            return
        _replace_machine_policy(tx, _ACTIVE_KEY, next_active)
        if active is None:  # A team's first policy is a change only if the default has evaluated an action.
            changed = has_any_action(tx)
        else:
            changed = (active.rules, active.problem) != (next_active.rules, next_active.problem)
        if changed:
            self._outbox.add(tx, make_policy_event(next_active.name, next_active.problem))

    def _store_workspace_policy(
        self, tx: Transaction, workspace: str, current: _StoredWorkspacePolicy
    ) -> None:
        rows = tx.fetch_all("SELECT files, last_good FROM workspace_policies WHERE workspace = ?", workspace)
        files, last_good = rows[0] if rows else (b"", b"")
        tx.execute("DELETE FROM workspace_policies WHERE workspace = ?", workspace)
        stored = replace(current, last_good=last_good if current.problem else current.files)
        tx.execute("INSERT INTO workspace_policies VALUES (?, ?, ?, ?, ?)", workspace, *astuple(stored))
        self._policy_state.invalidate_version(tx)
        if files != current.files:
            self._outbox.add(tx, make_policy_event(WORKSPACE_POLICY, current.problem, workspace))

    def _on_loaded(self, tables: _Tables) -> None:
        """Doesn't apply the stored workspace files, which may be older than those that a plan used."""
        machine_policies, self._stored_workspace_policies = tables
        if machine_policies != self._machine_policies:
            if active := machine_policies.get(_ACTIVE_KEY):
                self._policy = _load_operator_policy(*active.rules)
            self._machine_policies = machine_policies
            for state in self._workspace_states.values():
                state.operator_file_layers = self._build_operator_file_layers(state.root)

    def _list_operator_file_paths(self) -> list[Path]:
        return sorted(
            {
                Path(path)
                for machine_policy in self._machine_policies.values()
                for path in json.loads(machine_policy.paths)
            }
        )

    def _get_last_good_policies(self, workspace: str) -> list[Policy]:
        stored = self._stored_workspace_policies.get(workspace)
        return _load_workspace_policies(stored.last_good) if stored else []

    def _list_operator_problems(self) -> list[tuple[str, str]]:
        own_policy, active = (
            self._machine_policies.get(self._machine),
            self._machine_policies.get(_ACTIVE_KEY),
        )
        problems = [(format_not_applied(active.name), active.problem)] if active else []
        if own_policy and active and own_policy.rules != active.rules:
            detail = "Another replica set a newer policy. Configure the same policy on all, or on only one."
            problems.append(
                (f"{own_policy.name}, the policy configured on this replica, is not active.", detail)
            )
        return problems

    def _get_workspace_problems(self) -> dict[str, str]:
        return {name: stored.problem for name, stored in self._stored_workspace_policies.items()}


def _read_machine_policies(tx: Transaction) -> dict[str, _MachinePolicy]:
    return {machine: _MachinePolicy(*row) for machine, *row in tx.fetch_all("SELECT * FROM policies")}


def _replace_machine_policy(tx: Transaction, machine: str, machine_policy: _MachinePolicy | None) -> None:
    tx.execute("DELETE FROM policies WHERE machine = ?", machine)
    if machine_policy:
        tx.execute("INSERT INTO policies VALUES (?, ?, ?, ?, ?)", machine, *astuple(machine_policy))


def _read_tables(tx: Transaction) -> _Tables:
    return _read_machine_policies(tx), {
        name: _StoredWorkspacePolicy(*row) for name, *row in tx.fetch_all("SELECT * FROM workspace_policies")
    }


def _load_operator_policy(name: str, content: bytes | None) -> Policy:
    try:
        return loader.load_policy(loader.resolve_replicated_path(name, preset=content is None), content)
    except InterlockError:
        message = "This replica can't read the team's policy, which a newer Interlock gave. Upgrade it."
        raise RequestError(Reason.UNAVAILABLE, message) from None


@lru_cache(maxsize=64)
def _load_workspace_policies(files: bytes) -> list[Policy]:
    return loader.load_workspace_policies(LocateResponse.FromString(files).policies)[0]
