"""delivery's tables."""

MIGRATIONS = [
    """
    CREATE TABLE deliveries (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        workspace TEXT NOT NULL,
        phase INTEGER NOT NULL,
        request_hash TEXT NOT NULL,
        manifest BLOB NOT NULL,
        delivery BLOB NOT NULL,
        goals BLOB NOT NULL,
        progress BLOB NOT NULL,
        seal TEXT NOT NULL
    );
    CREATE INDEX deliveries_by_phase ON deliveries (phase, position);
    CREATE TABLE entries (
        position INTEGER PRIMARY KEY,
        delivery_id TEXT NOT NULL,
        kind TEXT NOT NULL,
        entry BLOB NOT NULL
    );
    CREATE INDEX entries_by_delivery ON entries (delivery_id, kind, position);
    CREATE TABLE archives (delivery_id TEXT PRIMARY KEY, entries BLOB NOT NULL);
    CREATE TABLE receipts (request TEXT PRIMARY KEY, request_hash TEXT NOT NULL);
    """
]
