"""The simplest table, for tests of the database itself."""

NUMBERS = "CREATE TABLE numbers (number INTEGER PRIMARY KEY)"


def read_numbers(database):
    with database.open_snapshot() as tx:
        return [number for (number,) in tx.fetch_all("SELECT number FROM numbers ORDER BY number")]


def make_insert(*values, committed=None):
    """Returns a transaction callback that inserts `values` and, after the commit, appends them to
    `committed`.
    """

    def insert_values(tx):
        if committed is not None:
            tx.after_commit.append(lambda: committed.extend(values))
        tx.execute_many("INSERT INTO numbers VALUES (?)", zip(values))

    return insert_values
