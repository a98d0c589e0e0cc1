from .metric_text import Table  # noqa: F401  # MOVED
from .metric_text import format_metric as format_figure  # noqa: F401  # MOVED
from .metric_text import format_scores  # noqa: F401  # MOVED
from .metric_text import metric_table as figure_table  # noqa: F401  # MOVED
from .metric_text import split_title  # noqa: F401  # MOVED
