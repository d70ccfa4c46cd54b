"""The campaign's team: two replicas of each replicated service, and two workspace machines."""

from pathlib import Path

from fault_injection.workload import POLICY
from support.team import MACHINE, REPLICA, Team

DIRECTORY_NAME = "kestrel-nest"  # A canary in every absolute path.
TIMEOUT_SECONDS = 120


def get_replica_names(service):
    return f"{service}-1", f"{service}-2"


class CampaignTeam(Team):
    """The machine `whole` is one process. The machine `split` has one for each service, named after it."""

    def __init__(self, directory, database, **settings):
        directory = directory / DIRECTORY_NAME
        directory.mkdir(parents=True)
        (directory / "policy.toml").write_text(POLICY)
        super().__init__(directory, database, directory / "policy.toml", **settings)
        self.roots = {name: directory / name for name in ("shop", "mill", "yard")}
        for service in REPLICA:
            for name in get_replica_names(service):
                self.add(name, service)
        self.add("whole", *MACHINE, directories=[self.roots["shop"]])
        self.add("file-mutation", "file-mutation", home="split", directories=[*self.roots.values()][1:])
        self.add("executors", "executors", home="split")
        self.add("delivery", "delivery", home="split")

    def connect_client(self, name, role, index=0):
        """Returns a client.

        Half of the monitors call observation directly, and all other clients call guarded-action.
        """
        pair = get_replica_names("observation" if role == "monitor" and index % 4 > 1 else "guarded-action")
        return self.create_client(name, role, *(pair[::-1] if index % 2 else pair), patience=TIMEOUT_SECONDS)

    def count_unread_bytes(self, name):
        """Returns the number of bytes that callers have sent and the process `name` has not read."""
        port = f":{int(self[name].address.rpartition(':')[2]):04X}"
        tables = (Path("/proc/net", table) for table in ("tcp", "tcp6"))
        rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()]
        return max((int(row[4].split(":")[1], 16) for row in rows if row[1].endswith(port)), default=0)

    def read_files(self):
        return {
            (workspace, str(path.relative_to(root))): path.read_bytes()
            for workspace, root in self.roots.items()
            for path in root.rglob("*")
            if path.is_file()
        }
