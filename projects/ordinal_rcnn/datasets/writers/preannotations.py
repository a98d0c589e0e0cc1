from ..preannotations import Task, review_queue  # noqa: F401  # MOVED
