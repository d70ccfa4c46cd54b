"""Gives a home a long history in seconds: it runs a sample of real actions, and multiplies their rows.

Each copy has its own id, session, path, hashes and cursors. These keep their lengths, so that SQL can
replace them inside encoded messages. A copy's backup doesn't match its new hash, so it can't be undone.
"""

import multiprocessing
import random
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from interlock.v1.action_pb2 import Action
from interlock.v1.observation_pb2 import WatchResponse
from interlock_observation.log import cursors
from support.checks import wait_until
from support.subprocess_server import SubprocessServer

SAMPLE_SIZE = 100
FILE_COUNT = 20_000
_SESSION = "session-0000000"
_ACTIONS_PER_SESSION = 200
_AGENTS = ("ada", "bo", "cy", "dee", "eli")

# For each service's tables: the condition that joins a row `t` to a sample action `s`.
_AT_POSITION = "t.position = (SELECT position FROM actions WHERE id = s.id)"
_OF_RUN = "t.run_id LIKE s.id || '.%'"
_TABLES = {
    "guarded-action": dict.fromkeys(
        ("actions", "plans", "changed_paths", "output", "decisions"), _AT_POSITION
    ),
    "file-mutation": {"journal": _OF_RUN, "blobs": "t.sha256 IN (s.before, s.after)"},
    "executors": {"executor_runs": _OF_RUN},
}
_REPLACEMENTS = {
    "s.id": "c.id",
    "s.path": "c.path",
    "s.before": "c.id || substr(s.before, 33)",
    "s.after": "c.id || substr(s.after, 33)",
    f"'{_SESSION}'": f"printf('session-%07d', c.number / {_ACTIONS_PER_SESSION})",
}


def get_file_path(number: int) -> str:
    """Returns the path of file `number`. Lower numbers are changed more often."""
    return f"src/package_{number // 100:03}/module_{number:05}.py"


def populate_history(server: SubprocessServer, action_count: int) -> None:
    """Adds `action_count` actions to the history of `server`, which must use the `flow` preset."""
    sample = [_run_sample_action(server, number) for number in range(SAMPLE_SIZE)]
    wait_until(lambda: any(e.action == sample[-1] for e in server.monitor.watch(until_now=True)))
    server.kill()
    _plan_copies(server.home, sample, action_count)
    # Threads would contend for SQLite's allocator. The events take as long as all other tables.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(_copy_rows, server.home, service) for service in _TABLES]
        _copy_events(server.home)
        for job in jobs:
            job.result()
    (server.home / "copies.sqlite").unlink()
    server.start()


def _run_sample_action(server: SubprocessServer, number: int) -> Action:
    """Of ten: six edits, a new file, a read, an approved command and a rejected one."""
    agent, name = (
        server.create_client(_AGENTS[number // 10 % len(_AGENTS)], "agent", session=_SESSION),
        get_file_path(number),
    )
    content = "".join(f"value_{line} = {number * 1000 + line}\n" for line in range(20 + number))
    if number % 10 == 0:
        return agent.write(name, content)
    server.write_files({name: content.encode()})
    if number % 10 == 1:
        return agent.read(name)
    if number % 10 == 2:
        return server.approve_action(agent.run(f"sh -c 'tail {name}'"))
    if number % 10 == 3:
        return server.reviewer.reject(agent.run(f"python {name}").id, "Not now.")
    return agent.edit(name, "value_9 = ", "renamed_9 = ")


def _plan_copies(home: Path, sample: list[Action], count: int) -> None:
    generator, paths = random.Random(0), [get_file_path(number) for number in range(FILE_COUNT)]
    with closing(sqlite3.connect(home / "copies.sqlite")) as database, database:
        database.execute("CREATE TABLE sample (number INTEGER PRIMARY KEY, id, path, before, after)")
        database.execute("CREATE TABLE copies (number INTEGER PRIMARY KEY, original, id, path)")
        for number, action in enumerate(sample):
            hashes = [(p.before_sha256, p.after_sha256) for p in action.paths] or [("", "")]
            row = number, action.id, get_file_path(number), *hashes[0]
            database.execute("INSERT INTO sample VALUES (?, ?, ?, ?, ?)", row)
        copies = (
            (
                number,
                number % SAMPLE_SIZE,
                generator.randbytes(16).hex(),
                paths[int(FILE_COUNT * generator.random() ** 3)],
            )
            for number in range(count)
        )
        database.executemany("INSERT INTO copies VALUES (?, ?, ?, ?)", copies)


def _copy_rows(home: Path, service: str) -> None:
    with _open_database(home, service) as database:
        for table, join_condition in _TABLES[service].items():
            _select_originals(database, table, join_condition)
            column_overrides = {
                "position": f"{SAMPLE_SIZE + 1} + c.number",
                "request": "c.id",
                "data": "t.data",
                "holds": "0",
            }
            _insert_copies(database, table, column_overrides | ({"uses": "1"} if table == "blobs" else {}))
        if service == "file-mutation":
            database.execute(
                "UPDATE blob_total SET used_bytes = (SELECT sum(stored_bytes) FROM blobs WHERE uses),"
                " total_bytes = (SELECT sum(stored_bytes) FROM blobs)"
            )


def _copy_events(home: Path) -> None:
    with _open_database(home, "observation") as database:
        _select_originals(database, "events", "t.action_id = s.id")
        (head,) = database.execute("SELECT max(position) FROM events").fetchone()
        rows = database.execute("SELECT rowid, encoded FROM originals ORDER BY original, position").fetchall()
        for rank, (rowid, encoded) in enumerate(rows, 1):
            (event,) = (message := WatchResponse.FromString(encoded)).events
            event.id, event.cursor = "I" * 32, cursors.get_log_id(event.cursor) + "C" * 21
            change = "SET encoded = ?, bundle = bundle - position, position = ? WHERE rowid = ?"
            database.execute(f"UPDATE originals {change}", (message.SerializeToString(), rank, rowid))
        position = f"({head} + c.number / {SAMPLE_SIZE} * {len(rows)} + t.position)"
        id = f"printf('%016x%.16s', {time.time_ns()} + {position}, c.id)"
        cursor = f"printf('%.12s-%08d', c.id, {position})"
        encoded = _build_replacement_sql(database, "encoded")
        encoded = f"replace(replace({encoded}, '{'I' * 32}', {id}), '{'C' * 21}', {cursor})"
        column_overrides = {
            "position": position,
            "bundle": f"{position} + t.bundle",
            "id": id,
            "action_id": "c.id",
        }
        _insert_copies(database, "events", column_overrides | {"encoded": f"CAST({encoded} AS BLOB)"})


@contextmanager
def _open_database(home: Path, service: str) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(home / f"{service}.sqlite")) as database, database:
        database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -150000"
        )
        database.execute("ATTACH ? AS planned", (str(home / "copies.sqlite"),))
        yield database


def _select_originals(database: sqlite3.Connection, table: str, join_condition: str) -> None:
    database.executescript(
        f"""DROP TABLE IF EXISTS originals;
        CREATE TEMP TABLE originals AS
            SELECT s.number AS original, t.* FROM sample s, {table} t WHERE {join_condition};
        CREATE INDEX by_original ON originals (original)"""
    )


def _insert_copies(database: sqlite3.Connection, table: str, column_overrides: dict[str, str]) -> None:
    """Inserts the copies into `table`.

    `column_overrides` has SQL for columns that need more than replacements.
    """
    values = [
        column_overrides.get(
            name,
            f"t.{name}" if type == "INTEGER" else f"CAST({_build_replacement_sql(database, name)} AS {type})",
        )
        for _, name, type, *_ in database.execute(f"PRAGMA table_info({table})")
    ]
    copied = database.execute(
        f"INSERT INTO {table} SELECT {', '.join(values)} FROM copies c"
        " CROSS JOIN originals t ON t.original = c.original CROSS JOIN sample s ON s.number = c.original"
    )
    assert copied.rowcount, f"The sample has no row in {table}."


def _build_replacement_sql(database: sqlite3.Connection, column: str) -> str:
    """Returns SQL for the copy of `column`. For speed, omits the replacements that match no original."""
    value = f"t.{column}"
    for old, new in _REPLACEMENTS.items():
        condition = f"s.number = t.original AND {old} != '' AND instr(t.{column}, {old})"
        if database.execute(f"SELECT 1 FROM originals t, sample s WHERE {condition}").fetchone():
            value = f"replace({value}, {old}, {new})"
    return value
