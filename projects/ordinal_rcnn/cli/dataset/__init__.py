"""The `dataset` command, one module for each of its subcommands."""
