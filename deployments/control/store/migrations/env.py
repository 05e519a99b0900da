"""Alembic's entry point. It migrates on the connection that `database.migrate` has locked."""

from alembic import context

from deployments.control.store.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
