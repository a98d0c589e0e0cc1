from ...ordinal.base import expected_loss, with_spare_row  # noqa: F401  # MOVED
