from ...ordinal.cuts import GAIN, log_probs_between  # noqa: F401  # MOVED
