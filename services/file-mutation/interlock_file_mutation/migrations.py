"""file-mutation's tables."""

from interlock_common.database import DialectSql, Migration

# On PostgreSQL a path may be longer than a B-tree entry, so primary keys hold its hash, `path_key`.
MIGRATIONS: list[Migration] = [
    (
        """
    CREATE TABLE workspaces (name TEXT PRIMARY KEY, root TEXT NOT NULL UNIQUE, guarded INTEGER NOT NULL);

    CREATE TABLE intents (id TEXT PRIMARY KEY, holder_role INTEGER NOT NULL, intent BLOB NOT NULL);

    CREATE TABLE journal (
        position INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL UNIQUE,
        workspace TEXT NOT NULL,
        requester TEXT NOT NULL,
        requester_role INTEGER NOT NULL,
        started_at INTEGER NOT NULL,
        backup INTEGER NOT NULL,
        result BLOB,
        change_set BLOB NOT NULL
    );
    CREATE INDEX unfinished_runs ON journal (position) WHERE result IS NULL;
    CREATE INDEX kept_backups ON journal (backup, position) WHERE backup > 0;
    CREATE TABLE reversals (
        action_id TEXT NOT NULL,
        undo_id TEXT NOT NULL,
        PRIMARY KEY (action_id, undo_id)
    );

    CREATE TABLE blobs (
        sha256 TEXT PRIMARY KEY,
        uses INTEGER NOT NULL,
        holds INTEGER NOT NULL DEFAULT 0,
        stored_bytes INTEGER NOT NULL,
        data BLOB
    );
    CREATE INDEX unused_blobs ON blobs (sha256) WHERE uses = 0 AND holds = 0;
    CREATE TABLE blob_total (used_bytes INTEGER NOT NULL);
    INSERT INTO blob_total VALUES (0);

    CREATE TABLE captures (
        run_id TEXT PRIMARY KEY,
        workspace TEXT NOT NULL,
        ends_at INTEGER NOT NULL,
        request BLOB NOT NULL,
        seen_until INTEGER NOT NULL
    );
    """,
        DialectSql(
            sqlite="""
            CREATE TABLE baselines (
                workspace TEXT NOT NULL,
                path TEXT NOT NULL,
                signature INTEGER NOT NULL,
                size INTEGER NOT NULL,
                sha256 TEXT NOT NULL,
                node BLOB,
                PRIMARY KEY (workspace, path)
            )
            """,
            postgres="""
            CREATE TABLE baselines (
                workspace TEXT NOT NULL,
                path TEXT NOT NULL,
                signature INTEGER NOT NULL,
                size INTEGER NOT NULL,
                sha256 TEXT NOT NULL,
                node BLOB,
                path_key BYTEA GENERATED ALWAYS AS (path_key(path)) STORED,
                PRIMARY KEY (workspace, path_key)
            )
            """,
        ),
        DialectSql(
            sqlite="""
            CREATE TABLE captured (
                run_id TEXT NOT NULL,
                path TEXT NOT NULL,
                change BLOB,
                PRIMARY KEY (run_id, path)
            )
            """,
            postgres="""
            CREATE TABLE captured (
                run_id TEXT NOT NULL,
                path TEXT NOT NULL,
                change BLOB,
                path_key BYTEA GENERATED ALWAYS AS (path_key(path)) STORED,
                PRIMARY KEY (run_id, path_key)
            )
            """,
        ),
    ),
    """
    ALTER TABLE blobs ADD COLUMN verified_mtime INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX held_blob_files ON blobs (sha256) WHERE holds > 0 AND data IS NULL;
    ALTER TABLE blob_total ADD COLUMN total_bytes INTEGER NOT NULL DEFAULT 0;
    UPDATE blob_total SET total_bytes = (SELECT coalesce(sum(stored_bytes), 0) FROM blobs);
    """,
    """
    CREATE TABLE traced_runs (
        position INTEGER NOT NULL UNIQUE,
        spool_id TEXT NOT NULL,
        session_key TEXT NOT NULL,
        stored_bytes INTEGER NOT NULL
    );
    CREATE INDEX traced_runs_by_spool ON traced_runs (spool_id);
    CREATE INDEX traced_runs_by_session ON traced_runs (session_key);
    """,
]
