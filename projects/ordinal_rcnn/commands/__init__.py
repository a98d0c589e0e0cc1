"""One function for each command: typed arguments in, a typed result out, and no printing."""
