import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from ordinal_rcnn.datasets.synthesis import synthesize

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for tests that import ONNX Runtime themselves

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds car_damage and palm_ripeness."""
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"))
    if not all((root / name).is_dir() for name in ("car_damage", "palm_ripeness")):
        pytest.skip("DETECTRON2_DATASETS does not hold car_damage and palm_ripeness")
    return root


@pytest.fixture
def open_page():
    """Open an HTML file in Chromium; a console error or a request for anything else fails."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    faults = []

    def open_page(path):
        url = Path(path).resolve().as_uri()
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda call: call.url != url and faults.append(call.url))
        page.goto(url)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield open_page
        browser.close()
    assert not faults


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A tiny model that the instant config trained on a synthetic dataset. Leave both unchanged.

    It is as the trainer leaves it: not calibrated, and with no export or report.
    """
    from tests.training.builders import fit  # which imports torch

    folder = tmp_path_factory.mktemp("trained")
    spec = synthesize(
        folder / "data", counts={"train": 24, "val": 12}, size=(128, 96), classes=["mud", "dust"]
    )
    output = folder / "run"
    fit(spec, output, "SOLVER.MAX_ITER", 40)
    return SimpleNamespace(spec=spec, output=output, weights=output / "model_final.pth")
