"""Label files that were once misread, if a folder `cases` lies beside the real datasets.

Each case's `CASE.md` starts with a command in backticks, which exits with 0 if it is read rightly.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DATASETS = os.environ.get("DETECTRON2_DATASETS")
COMMANDS = {
    path.parent: path.read_text(encoding="utf-8").split("`")[1]
    for path in (sorted(Path(DATASETS).parent.glob("cases/*/CASE.md")) if DATASETS else [])
}
CASES = [case for case, command in COMMANDS.items() if "dataset export" in command]


@pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])
def test_a_case_of_labels(case, tmp_path):
    shutil.copytree(case, tmp_path / "case")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", "-c", COMMANDS[case]]
    subprocess.run(command, cwd=tmp_path / "case", env=os.environ | {"PATH": path}, check=True)
