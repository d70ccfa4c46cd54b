"""The migrations of all of guarded-action's tables. Part names are stored, so they must not change."""

from interlock_common.database import DialectSql, Migration

# On PostgreSQL a path may be longer than a B-tree entry, so paths are indexed in a radix tree.
MIGRATIONS: list[Migration] = [
    (
        """
    CREATE TABLE actions (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        revision INTEGER NOT NULL,
        state INTEGER NOT NULL,
        workspace TEXT NOT NULL,
        requester TEXT NOT NULL,
        requester_role INTEGER NOT NULL,
        session TEXT NOT NULL,
        family TEXT NOT NULL,
        kind TEXT NOT NULL,
        created_at INTEGER NOT NULL,
        expires_at INTEGER NOT NULL,
        has_run INTEGER NOT NULL,
        proposal_hash BLOB NOT NULL,
        action BLOB NOT NULL
    );
    CREATE INDEX actions_by_state ON actions (state, position);
    CREATE INDEX actions_by_requester ON actions (requester, position);
    CREATE INDEX actions_by_kind ON actions (family, kind, position);
    CREATE TABLE changed_paths (path TEXT NOT NULL, position INTEGER NOT NULL);
    CREATE TABLE jobs (position INTEGER PRIMARY KEY, job BLOB NOT NULL, cancelled_by TEXT);
    CREATE TABLE plans (position INTEGER PRIMARY KEY, plan BLOB NOT NULL);
    CREATE TABLE output (
        position INTEGER NOT NULL,
        finish INTEGER NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (position, finish)
    );
    CREATE TABLE decisions (request TEXT PRIMARY KEY, position INTEGER NOT NULL, body TEXT NOT NULL);
    CREATE TABLE switches (name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE revocations (request TEXT PRIMARY KEY, name TEXT NOT NULL, revoked_at INTEGER NOT NULL);
    """,
        DialectSql(
            sqlite="CREATE INDEX changed_paths_by_path ON changed_paths (path, position)",
            postgres="CREATE INDEX changed_paths_by_path ON changed_paths USING spgist (path)",
        ),
    ),
    """
    ALTER TABLE jobs ADD COLUMN follower TEXT NOT NULL DEFAULT '';
    CREATE TABLE followers (replica TEXT PRIMARY KEY, beat INTEGER NOT NULL);
    """,
    DialectSql(
        sqlite="CREATE INDEX changed_paths_by_position ON changed_paths (position, path)",
        postgres="CREATE INDEX changed_paths_by_position ON changed_paths (position)",
    ),
    """
    ALTER TABLE actions ADD COLUMN ran_until INTEGER NOT NULL DEFAULT 9223372036854775807;
    CREATE INDEX actions_by_end ON actions (ran_until);
    CREATE INDEX actions_by_session ON actions (session, position) WHERE session <> '';
    """,
    """
    CREATE TABLE record_sizes (
        sequence INTEGER PRIMARY KEY,
        position INTEGER NOT NULL UNIQUE,
        stored_bytes INTEGER NOT NULL
    );
    INSERT INTO record_sizes (position, stored_bytes)
        SELECT position, length(plan)
            + coalesce((SELECT sum(length(data)) FROM output WHERE output.position = plans.position), 0)
        FROM plans WHERE position NOT IN (SELECT position FROM jobs) ORDER BY position;
    CREATE TABLE record_totals (workspace TEXT PRIMARY KEY, stored_bytes INTEGER NOT NULL);
    INSERT INTO record_totals
        SELECT workspace, sum(stored_bytes) FROM record_sizes JOIN actions USING (position)
        GROUP BY workspace;
    """,
]

PART_MIGRATIONS: dict[str, list[Migration]] = {
    "grants": ["CREATE TABLE grants (id TEXT PRIMARY KEY, request BLOB NOT NULL, message BLOB NOT NULL)"],
    "delegating": [
        "CREATE TABLE untold (id TEXT PRIMARY KEY, since INTEGER NOT NULL)",
        "CREATE TABLE background_tasks (id TEXT PRIMARY KEY, thread TEXT NOT NULL, report BLOB NOT NULL)",
    ],
}

# The part "policy", which only replicas apply.
REPLICATED_POLICY_MIGRATIONS: list[Migration] = [
    """
    CREATE TABLE policies (
        machine TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        content BLOB NOT NULL,
        paths TEXT NOT NULL,
        problem TEXT NOT NULL
    );
    CREATE TABLE workspace_policies (
        workspace TEXT PRIMARY KEY,
        root TEXT NOT NULL,
        files BLOB NOT NULL,
        problem TEXT NOT NULL,
        last_good BLOB NOT NULL
    );
    """
]
