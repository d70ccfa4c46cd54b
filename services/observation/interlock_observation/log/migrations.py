"""observation's tables."""

MIGRATIONS = [
    """CREATE TABLE events (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        bundle INTEGER NOT NULL,
        workspace TEXT NOT NULL,
        type TEXT NOT NULL,
        action_id TEXT NOT NULL,
        actor TEXT NOT NULL,
        encoded BLOB NOT NULL
    );
    CREATE TABLE open_actions (action_id TEXT PRIMARY KEY, position INTEGER NOT NULL);
    CREATE TABLE log_ids (first_position INTEGER PRIMARY KEY, id TEXT NOT NULL)""",
    """CREATE TABLE horizon (last_pruned TEXT NOT NULL);
    INSERT INTO horizon SELECT id || '-0' FROM log_ids WHERE first_position = 0;
    CREATE TABLE pruned_events (id TEXT PRIMARY KEY);
    CREATE TABLE past_heads (position INTEGER PRIMARY KEY, seen_at INTEGER NOT NULL)""",
    """ALTER TABLE pruned_events ADD COLUMN outbox TEXT NOT NULL DEFAULT '';
    ALTER TABLE pruned_events ADD COLUMN bundle INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX pruned_by_outbox ON pruned_events (outbox, bundle)""",
]
