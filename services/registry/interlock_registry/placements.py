"""Maps a team's workspaces to machines. The table also enforces unique workspace names."""

from interlock.errors import Reason, RequestError
from interlock.v1.registry_pb2 import Placement
from interlock_common.database import Database, Transaction

_SAVE = """INSERT INTO placements VALUES (?, ?, ?, ?)
    ON CONFLICT (workspace) DO UPDATE SET guarded = excluded.guarded"""


class PlacementStore:
    """Reads and writes the table `placements`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._machines: dict[str, str] = {}  # A workspace never changes machine, so this is never stale.

    async def save_placement(self, new: Placement) -> None:
        """Stores `new`. Raises ALREADY_EXISTS if its name belongs to another machine or root."""

        def upsert_row(tx: Transaction) -> None:
            for old in _select_by_name(tx, new.workspace):
                if (old.machine, old.root) != (new.machine, new.root):
                    message = f"The team already has a workspace named {new.workspace}. Choose another name."
                    raise RequestError(Reason.ALREADY_EXISTS, message)
            tx.execute(_SAVE, new.workspace, new.machine, new.root, int(new.guarded))

        await self._database.write(upsert_row)

    async def find_placements(self, reference: str) -> list[Placement]:
        """Returns the placements with the name `reference`, those containing that path, or all if it is
        empty.
        """
        if reference and not reference.startswith("/"):
            return await self._database.read(lambda tx: _select_by_name(tx, reference))
        placements = await self._database.read(lambda tx: _select_placements(tx, "ORDER BY workspace"))
        return [
            placement
            for placement in placements
            if not reference or f"{reference}/".startswith(f"{placement.root}/")
        ]

    async def get_machine(self, workspace: str) -> str:
        """Returns the id of the machine that has `workspace`. Raises UNKNOWN_WORKSPACE if none does."""
        if workspace not in self._machines:
            matches = await self._database.read(lambda tx: _select_by_name(tx, workspace))
            if not matches:
                raise RequestError(Reason.UNKNOWN_WORKSPACE, "No machine of the team has that workspace.")
            self._machines[workspace] = matches[0].machine
        return self._machines[workspace]


def _select_by_name(tx: Transaction, name: str) -> list[Placement]:
    return _select_placements(tx, "WHERE workspace = ?", name) if name.isprintable() else []


def _select_placements(tx: Transaction, clause: str, *parameters: object) -> list[Placement]:
    return [
        Placement(workspace=workspace, machine=machine, root=root, guarded=bool(guarded))
        for workspace, machine, root, guarded in tx.fetch_all(
            f"SELECT * FROM placements {clause}", *parameters
        )
    ]
