"""Backups, which move between SQLite and PostgreSQL while servers use either.

`saving` writes a snapshot in the form that `file` defines. `restoring` puts one back: `inserting`
writes its rows, and `carried_over` keeps the few things that a restore must not undo. `schema`
finds the tables, so a new table needs no code here.
"""
