"""Lists and counts actions."""

import posixpath

from interlock.errors import Reason, RequestError
from interlock.v1.action_pb2 import Action, ActionState
from interlock.v1.guarded_action_pb2 import ActionFilter, ListActionsRequest, ListActionsResponse
from interlock.v1.identity_pb2 import Identity
from interlock_common.database import Row, Transaction, format_placeholders
from interlock_common.rpc import pagination

_MAX_FILTER_VALUES = 200  # SQLite refuses a query with very many terms.
_RECENT_PATH_COUNT = 5000


class _WhereClause:
    """The SQL condition for `filter`, limited to the workspaces of `caller`."""

    def __init__(self, filter: ActionFilter, caller: Identity) -> None:
        if max(len(filter.states), len(filter.workspaces)) > _MAX_FILTER_VALUES:
            raise RequestError(
                Reason.INVALID_REQUEST, f"A filter takes up to {_MAX_FILTER_VALUES} states or workspaces."
            )
        self.clauses = ["TRUE"]
        self.parameters: list[object] = []
        for column in ("requester", "session", "family", "kind"):
            if value := getattr(filter, column):
                self.add(f"{column} = ?", value)
        if filter.states:
            self.add(f"state IN ({format_placeholders(filter.states)})", *filter.states)
        if filter.HasField("since"):
            self.add("created_at >= ?", _clamp_int64(filter.since.seconds * 10**9 + filter.since.nanos))
        if filter.HasField("ran_since"):  # A subquery, or the order would lead to a scan of all history.
            start = _clamp_int64(filter.ran_since.seconds * 10**9 + filter.ran_since.nanos)
            self.add("position IN (SELECT position FROM actions WHERE ran_until >= ?)", start)
        if filter.session:
            self.add("session <> ''")  # Required for the partial index on `session` to be used.
        if filter.with_run:
            self.add("has_run = 1")
        for names in (filter.workspaces, caller.workspaces):
            if names:  # A name covers its worktrees, `NAME@...`, and "A" follows "@".
                alternatives = " OR ".join(
                    ["workspace = ? OR (workspace > ? AND workspace < ?)"] * len(names)
                )
                self.add(f"({alternatives})", *(name + end for name in names for end in ("", "@", "A")))

    def add(self, clause: str, *parameters: object) -> None:
        self.clauses.append(clause)
        self.parameters += parameters

    def __str__(self) -> str:
        return " AND ".join(self.clauses)


def list_actions(tx: Transaction, request: ListActionsRequest, caller: Identity) -> ListActionsResponse:
    """Returns one page of the actions that match `request.filter`, newest first."""
    where, page_size = _WhereClause(request.filter, caller), pagination.get_page_size(request)
    before_position = pagination.parse_page_token(request, int)
    rows = _select_newest(
        tx,
        where,
        request.filter.path,
        _clamp_int64(2**63 if before_position is None else before_position),
        page_size + 1,
    )
    response, remaining_bytes, last_position = ListActionsResponse(), pagination.MAX_PAGE_BYTES, 0
    for position, action in rows:
        remaining_bytes -= len(action)
        if len(response.actions) == page_size or (remaining_bytes < 0 and response.actions):
            response.next_page_token = pagination.encode_page_token(last_position)
            break
        response.actions.append(Action.FromString(action))
        last_position = position
    return response


def count_actions(tx: Transaction, state: ActionState.ValueType, caller: Identity) -> int:
    """Returns the number of actions in `state` that `caller` may access."""
    where = _WhereClause(ActionFilter(states=[state]), caller)
    return int(tx.fetch_value(f"SELECT count(*) FROM actions WHERE {where}", *where.parameters))


def _select_newest(
    tx: Transaction, where: _WhereClause, path: str, before_position: int, limit: int
) -> list[Row]:
    def fetch_rows(condition: str, *values: object) -> list[Row]:
        query = f"SELECT position, action FROM actions WHERE {where} AND position < ? AND {condition}"
        return tx.fetch_all(
            f"{query} ORDER BY position DESC LIMIT ?", *where.parameters, before_position, *values, limit
        )

    if (path := posixpath.normpath(path.strip("/"))) == ".":
        return fetch_rows("TRUE")
    path_condition = "position IN (SELECT position FROM {} WHERE path = ? OR (path > ? AND path < ?))"
    bounds = path, f"{path}/", f"{path}0"  # "0" follows "/".
    # Try the latest changes first, to avoid sorting all the changes in a busy directory.
    recent = "(SELECT * FROM changed_paths WHERE position < ? ORDER BY position DESC LIMIT ?) AS recent"
    recent_rows = fetch_rows(path_condition.format(recent), before_position, _RECENT_PATH_COUNT, *bounds)
    return (
        recent_rows
        if len(recent_rows) == limit
        else fetch_rows(path_condition.format("changed_paths"), *bounds)
    )


def _clamp_int64(number: int) -> int:
    return max(0, min(number, 2**63 - 1))
