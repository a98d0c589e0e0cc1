"""`dataset check`: find broken photos, doubtful labels and leaks between splits."""

from dataclasses import dataclass
from pathlib import Path

from ...datasets import load_dataset
from ...datasets.audit import audit
from ...datasets.findings import Audit
from ...report.check_page import write_check_page
from ...report.redaction import classes_to_redact
from ...structures.outputs import guard_outputs
from ...structures.storage import PathLike, locked, write_json
from ..arguments import Redact, local_path
from . import DatasetPath


@dataclass(frozen=True)
class CheckResult:
    """The findings, and the paths of check.html and check.json."""

    audit: Audit
    page: Path
    cases: Path

    @property
    def exit_code(self) -> int:
        return 1 if self.audit.errors else 0

    def __str__(self) -> str:
        return f"{self.audit}\nPictures are in {self.page}, and every case in {self.cases}."


def check(
    dataset: DatasetPath, /, *, output: PathLike | None = None, redact: Redact = None
) -> CheckResult:
    """Find broken photos, doubtful labels and leaks between splits.

    It decodes every photo and changes nothing. The exit code is 1 if it finds an error, and 0 if
    it finds only warnings.

    Args:
        output: The folder for check.html and check.json; by default `output/NAME_check`.
    """
    folder = local_path("--output", output) if output else None
    loaded = load_dataset(dataset)
    folder = folder or Path("output", f"{loaded.name}_check")
    hidden = classes_to_redact(redact, loaded.classes)
    page, cases = folder / "check.html", folder / "check.json"
    guard_outputs(page, cases, inputs=loaded.files())
    findings = audit(loaded, folder.parent)
    with locked(folder):
        write_json(cases, findings.to_json())
        write_check_page(page, findings, hidden)
    return CheckResult(findings, page, cases)
