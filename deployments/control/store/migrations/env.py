"""Alembic runs this, on the connection and inside the lock that database.py holds."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="rayloom_schema"
)
context.run_migrations()
