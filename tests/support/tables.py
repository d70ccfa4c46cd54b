"""A home's tables, on whichever engine the tests run."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from interlock_common.database import open_database
from interlock_common.service.context import REPLICATED_SERVICES
from support.postgres import get_default_database


def open_tables(home, service):
    return open_database(home, get_default_database(home), service, shared=service in REPLICATED_SERVICES)


def run_sql(home, service, statement, *parameters):
    """Runs `statement` directly on the tables of `service`, and returns its rows."""
    with closing(open_tables(home, service)) as database:
        return database.commit(lambda tx: tx.fetch_all(statement, *parameters))


@contextmanager
def lock_writes(home, service):
    """Holds the write lock of the tables of `service` during the block."""
    entered, released = threading.Event(), threading.Event()

    def hold_lock(tx):
        entered.set()
        while not released.wait(0.2):
            tx.fetch_value("SELECT 1")  # An idle transaction would be terminated as a stalled process.

    with closing(open_tables(home, service)) as database, ThreadPoolExecutor(1) as pool:
        future = pool.submit(database.commit, hold_lock)
        try:
            assert entered.wait(30)
            yield
        finally:
            released.set()
        future.result()
