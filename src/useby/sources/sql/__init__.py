"""SQL results that last until the rows inside their WHERE clause change. Needs the `sql` extra."""

from useby.core.errors import missing_extra

try:
    from useby.sources.sql.announcements import announce
    from useby.sources.sql.reader import async_sql_reader, sql_reader
except ImportError as error:
    raise missing_extra("sql", error) from error

__all__ = ["announce", "async_sql_reader", "sql_reader"]
