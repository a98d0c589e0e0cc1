"""The benchmark scripts take too long to run here, but their imports must resolve."""

import runpy
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
OPTIONAL_IMPORTS = {"duplicate_search": "imagehash", "service": "psutil"}


@pytest.mark.parametrize("script", sorted(BENCHMARKS.glob("*.py")), ids=lambda path: path.stem)
def test_a_benchmark_script_imports(script, monkeypatch):
    if script.stem in OPTIONAL_IMPORTS:
        pytest.importorskip(OPTIONAL_IMPORTS[script.stem])
    monkeypatch.syspath_prepend(BENCHMARKS)  # as `python benchmarks/NAME.py` does
    names = runpy.run_path(str(script))
    assert names["__doc__"], "a script's docstring is its --help"
