"""The Alembic environment. `carprice.db.migrate` passes in the connection."""

from alembic import context

from carprice.db.schema.base import SCHEMA

context.configure(connection=context.config.attributes["connection"], version_table_schema=SCHEMA)
with context.begin_transaction():
    context.run_migrations()
