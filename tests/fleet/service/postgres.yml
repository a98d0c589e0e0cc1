# `make test` installs this in .venv/postgres, on a machine that has no PostgreSQL of its own.
channels: [conda-forge, nodefaults]
dependencies:
  - postgresql
