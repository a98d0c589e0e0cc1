"""Alembic's environment and revisions. `database.open_database` runs them."""
