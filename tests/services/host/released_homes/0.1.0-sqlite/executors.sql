BEGIN TRANSACTION;
CREATE TABLE executor_runs (
        run_id TEXT PRIMARY KEY,
        started_at INTEGER NOT NULL,
        captured INTEGER NOT NULL,
        result BLOB
    );
CREATE TABLE schema_versions (part TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO "schema_versions" VALUES('executors',1);
COMMIT;
