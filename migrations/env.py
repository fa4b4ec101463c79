"""Runs migrations on the connection that `Database.migrate` has locked."""

from alembic import context

from pointproof.store.tables import Base

context.configure(
    context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
context.run_migrations()
