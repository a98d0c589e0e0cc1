from .duplicates import Spool, find_matches, fingerprint, read_fingerprints  # noqa: F401  # MOVED
