"""Printing what a command that writes a dataset did."""

import logging
import shlex

from ...datasets import count_table, load_dataset
from ...datasets.splitting.pool import Outcome
from ...structures.wording import counted

logger = logging.getLogger(__name__)


def report(outcome: Outcome) -> int:
    """Print the new dataset's counts, the notes and the problems, and return the exit code."""
    written = load_dataset(outcome.spec)
    for name in written.split_names:
        print(count_table(written.split(name)), end="\n\n")
    if written.unlabelled_folders:
        print(f"unlabelled: {counted(len(written.unlabelled()), 'photo')}", end="\n\n")
    print(*outcome.notes, sep="\n")
    print(f"Use it with --dataset {shlex.quote(str(outcome.spec))}")
    for problem in outcome.problems:
        logger.warning(problem)
    return 1 if outcome.problems else 0
