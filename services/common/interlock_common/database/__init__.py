"""One service's tables, in SQLite or PostgreSQL.

Queries keep to SQL that the two share, with `?` for parameters. Where they can't,
`DialectSql` gives both texts.
"""

from interlock_common.config.types import is_postgres
from interlock_common.database.base import (
    Database,
    DatabaseUnavailableError,
    DialectSql,
    Migration,
    Row,
    Transaction,
    format_placeholders,
)
from interlock_common.database.factory import ensure_machine_id, hide_database_login, open_database

__all__ = [
    "Database",
    "DatabaseUnavailableError",
    "DialectSql",
    "Migration",
    "Row",
    "Transaction",
    "ensure_machine_id",
    "format_placeholders",
    "hide_database_login",
    "is_postgres",
    "open_database",
]
