#!/usr/bin/env python
"""Run the labelling loop on synthetic photos against a real Label Studio, in Chromium.

    python -m venv output/studio && output/studio/bin/pip install label-studio
    python tools/try_label_studio.py output/studio/bin/label-studio output/loop

It predicts, imports the pre-annotations, sees a photo and its grades, corrects one, exports,
merges and trains. The server listens on loopback, with its analytics and version check off.
"""

import argparse
import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, expect, sync_playwright

import ordinal_rcnn as orc
from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.datasets.synthesis import synthesize

MODEL = Path(__file__).parents[1] / "tests/released/ffd7e59/calibrated.onnx"
USER = "loop@example.com"
START_SECONDS = 480
QUIET = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "FEATURE_FLAGS_OFFLINE": "true",
}


def run(*words: object) -> None:
    assert main(list(map(str, words))) == 0, words


@contextmanager
def studio(program: Path, folder: Path, photos: Path, password: str) -> Iterator[str]:
    """Start Label Studio as `dataset export` says, and yield its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = QUIET | {
        "LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED": "true",
        "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT": str(photos.parent),
        "LABEL_STUDIO_BASE_DATA_DIR": str(folder / "studio"),
        "LABEL_STUDIO_USERNAME": USER,
        "LABEL_STUDIO_PASSWORD": password,
    }
    command = [program, "start", "--no-browser", "--internal-host", "127.0.0.1", "-p", str(port)]
    with (folder / "studio.log").open("wb") as log:
        server = subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log)
    try:
        for _ in range(START_SECONDS):
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert server.poll() is None, f"Label Studio stopped; see {log.name}"
            time.sleep(1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


def correct_one(page: Page, folder: Path, photos: Path) -> tuple[str, str]:
    """Import the tasks, change the first photo's grade, export, and return its name and grade."""

    def post(route: str, body: Any) -> Any:
        cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
        answer = page.request.post(route, data=body, headers={"X-CSRFToken": cookies["csrftoken"]})
        assert answer.ok, answer.text()
        return answer.json()

    tasks = json.loads((folder / "review.json").read_bytes())
    config = (folder / "review.config.xml").read_text(encoding="utf-8")
    project = post("/api/projects/", {"title": "Loop", "label_config": config})["id"]
    post("/api/storages/localfiles/", {"project": project, "path": str(photos)})
    imported = post(f"/api/projects/{project}/import", tasks)
    assert imported["prediction_count"] == len(tasks), imported
    for task in tasks:
        assert page.request.get(task["data"]["image"]).ok, task["data"]

    page.goto(f"/projects/{project}/data?labeling=1")
    (guess,) = tasks[0]["predictions"][0]["result"][-1]["value"]["choices"]
    grade = "moderate" if guess == "heavy" else "heavy"
    expect(page.locator(f"input[name={guess}]").last).to_be_checked(timeout=120_000)
    page.locator(f"input[name={grade}]").last.check()
    page.screenshot(path=folder / "studio.png")
    with page.expect_response(lambda r: "/annotations" in r.url and r.request.method == "POST"):
        page.get_by_role("button", name="Submit").first.click()
    export = page.request.get(f"/api/projects/{project}/export?download_all_tasks=true")
    (folder / "corrected.json").write_bytes(export.body())
    return tasks[0]["data"]["image"].rpartition("/")[2], grade


def try_loop(program: Path, folder: Path) -> None:
    options = {"counts": {"train": 16, "val": 8}, "size": (256, 192), "classes": ["mud", "dust"]}
    spec = synthesize(folder / "data", boxed_share=0.5, unlabelled=8, **options)
    photos, today = spec.parent / "unlabelled", folder / "today"
    orc.predict(weights=MODEL, input=photos, output=today)
    review = ["--format", "label_studio", "--output", folder / "review.json"]
    run("dataset", "export", "--predictions", today, *review)

    password = secrets.token_urlsafe()
    with studio(program, folder, photos, password) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=address, viewport={"width": 1600, "height": 1100})
        page.set_default_timeout(120_000)
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto("/user/login/")
        page.fill("#email", USER)
        page.fill("#password", password)
        with page.expect_navigation():
            page.press("#password", "Enter")
        name, grade = correct_one(page, folder, photos)

    merged = folder / "merged"
    run("dataset", "merge", spec, folder / "corrected.json", "--images", photos, "--output", merged)
    dataset = load_dataset(merged)
    (added,) = [one for one in dataset.split("train").samples if one.path.parent == photos]
    assert (added.path.name, dataset.grades[added.level - 1]) == (name, grade)
    assert added.regions and len(dataset.unlabelled()) == 7
    orc.train(
        ["SOLVER.MAX_ITER", 10],
        config_file="ordinal_rcnn_instant",
        dataset=merged,
        output=folder / "run",
    )
    print(f"Done: {name} was merged as {grade}. See {folder / 'studio.png'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the label-studio of an environment of its own")
    parser.add_argument("output", type=Path, help="a new folder")
    args = parser.parse_args()
    try_loop(args.program.absolute(), args.output.resolve())
