"""`dataset check`: find broken photos, doubtful labels and leaks, and write them down."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...datasets import Dataset, load_dataset
from ...datasets.audit import Audit, audit
from ...report.check_page import write_check_page
from ...report.redaction import classes_to_redact
from ...structures.storage import PathLike, guard_output, locked, write_json


@dataclass(frozen=True)
class Checked:
    """What was found, and where it was written."""

    audit: Audit
    page: Path
    cases: Path


def check(
    dataset: PathLike | Dataset,
    output: PathLike | None = None,
    *,
    redact: Sequence[str] | None = None,
) -> Checked:
    """Decode every photo, and write check.html and check.json to `output/<name>_check`."""
    dataset = load_dataset(dataset)
    hidden = classes_to_redact(redact, dataset.classes)
    output = Path(output or Path("output", f"{dataset.name}_check"))
    page, cases = output / "check.html", output / "check.json"
    guard_output(page, signature="<title>Check of ", inputs=dataset.files())
    guard_output(cases, signature=r'"dataset": .*\s+"errors": ', inputs=dataset.files())
    result = audit(dataset, output.parent)
    with locked(output):
        write_json(cases, result.to_json())
        write_check_page(page, result, hidden)
    return Checked(result, page, cases)
