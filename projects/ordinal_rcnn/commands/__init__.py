"""One typed function for each command. It is both the Python API and the command line.

The function's docstring is the command's `--help`. It logs warnings and prints nothing: the
command line prints `str(result)`, and exits with `result.exit_code` if the result has one. Torch
and the extras are imported inside the functions that need them.
"""
