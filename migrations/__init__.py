"""Alembic migrations. Every process that opens the database runs them first."""
