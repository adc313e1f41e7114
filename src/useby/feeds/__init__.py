"""`useby watch`: a change feed from PostgreSQL's logical replication. The watcher needs the `feeds` extra.

config.py     the [feeds] section of useby.toml
watcher.py    stands by, reconnects, and warns of a slot that holds the log
session.py    one connection's life: changes in, invalidations and beats out
setup.py      what the database must be like, and the SQL that makes it so
slot.py       the replication slot
stream.py     the replication connection;  pgoutput.py  the messages on it
changes.py    from changed rows to tags and slices
status.py     what a watcher tells `useby doctor`
health.py     whether each feed is alive, for `useby doctor` and the dashboard
"""
