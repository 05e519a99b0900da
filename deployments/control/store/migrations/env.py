"""Alembic's entry point. It migrates on the connection that `database.migrate` has locked."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="rayloom_schema"
)
context.run_migrations()
