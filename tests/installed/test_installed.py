"""The package as users install it, run outside the checkout. These tests need a package index."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import httpx
import pytest

CHECKOUT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]

TRAIN_AND_EXPORT = """
import sys, ordinal_rcnn.configs
from ordinal_rcnn.cli import main
assert ordinal_rcnn.configs.__file__.startswith(sys.argv[1]), ordinal_rcnn.configs.__file__
for command in (
    "dataset synthesize --output data --counts train=8 val=4",
    "train --config-file ordinal_rcnn_instant --dataset data/dataset.yaml OUTPUT_DIR run",
    "export --weights run/model_final.pth --output model.onnx",
):
    assert main(command.split()) == 0, command
"""


def run(*command, cwd, code=0, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of what a build needs. Building in the checkout would leave files there."""
    folder = tmp_path_factory.mktemp("source")
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for name in ("projects", "configs"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=litter)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Copy"]):
        run(*git, *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", "--no-deps", "--no-build-isolation", source, cwd=folder)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def work(wheel, tmp_path_factory):
    """A folder in which the wheel, beside Detectron2, has made data, a model and its export."""
    folder = tmp_path_factory.mktemp("work")
    site = folder / "site"
    run(*PIP, "install", "--no-deps", "--no-compile", "--target", site, wheel, cwd=folder)
    run(sys.executable, "-c", TRAIN_AND_EXPORT, site, cwd=folder, PYTHONPATH=str(site))
    return folder


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Install into an environment that has no torch, and return its `ordinal-rcnn`."""
    folder = tmp_path_factory.mktemp("plain")
    venv.create(folder, symlinks=True)
    pip = [*PIP, "--python", folder / "bin" / "python"]

    def install(*requirements):
        run(*pip, "uninstall", "--yes", "ordinal-rcnn", cwd=folder)
        run(*pip, "install", "--no-compile", *requirements, cwd=folder)
        assert not list(folder.glob("lib/*/site-packages/torch"))
        return folder / "bin" / "ordinal-rcnn"

    return install


def lowest_versions(extra=None):
    """Pin each requirement of the plain install, or of an extra, to its lower bound."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = project["optional-dependencies"][extra] if extra else project["dependencies"]
    assert all(">=" in requirement for requirement in requirements)
    return [requirement.replace(">=", "==") for requirement in requirements]


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    tracked = run("git", "ls-files", "projects", "configs", cwd=source).split()
    assert names == {
        f"ordinal_rcnn/{name}" if name.startswith("configs/") else name.removeprefix("projects/")
        for name in tracked
    }


def test_the_wheel_trains_from_a_packaged_config(work):
    assert list(work.glob("run/inference/*/scores.json"))


@pytest.mark.parametrize("origin", ["git", "lowest"])
def test_a_plain_install_goes_from_photos_to_verdicts(source, wheel, work, install, origin):
    if origin == "git":
        program = install(f"git+{source.as_uri()}")
    else:
        program = install(wheel, *lowest_versions())
    policy = "rules:\n  - {grade_at_least: moderate, min_score: 0.5}\n"
    (work / "policy.yaml").write_text(policy, encoding="utf-8")
    split, found = "--dataset data/dataset.yaml --split val", f"{origin}/predictions.json"
    for command in (
        f"predict --weights model.onnx {split} --output {origin}",
        f"visualize --weights model.onnx --input data/val --output {origin}/pictures",
        f"evaluate {split} --predictions {found} --output {origin}",
        f"decide --predictions {found} --policy policy.yaml --output {origin}",
        f"dataset check data/dataset.yaml --output {origin}/check",
    ):
        run(program, *command.split(), cwd=work)
    assert len(list(work.glob(f"{origin}/pictures/*.jpg"))) == 4
    assert json.loads((work / origin / "scores.json").read_bytes())["photos"] == 4
    assert (work / origin / "report.html").exists()
    assert (work / origin / "decisions.csv").exists()

    # The protocol's package is missing, so the URL must be refused and not taken for a folder.
    in_bucket = "predict --weights model.onnx --input data/val --output s3://fleet/today"
    assert "[s3]" in run(program, *in_bucket.split(), cwd=work, code=2)

    for command in (
        "predict --weights run/model_final.pth --input data/val --output refused",
        "export --weights run/model_final.pth --output refused.onnx",
        "train --config-file ordinal_rcnn_instant --dataset data/dataset.yaml",
    ):
        assert "make env" in run(program, *command.split(), cwd=work, code=2)


def test_the_service_runs_at_its_lowest_versions(wheel, work, install):
    program = install(f"{wheel}[serve]", *lowest_versions(), *lowest_versions("serve"))
    command = [program, "serve", "--weights", "model.onnx", "--data", "depot", "--port", "0"]
    with subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line.split()[-1] for line in server.stdout if "Serving on" in line)
            photos = [("photos", path.read_bytes()) for path in work.glob("data/val/*.jpg")]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as http:
                answer = http.post("/v1/inspections", data={"vehicle": "van7"}, files=photos)
                assert len(answer.raise_for_status().json()["photos"]) == 4
                assert [each["vehicle"] for each in http.get("/v1/vehicles").json()] == ["van7"]
                for page in ("/", f"/inspections/{answer.json()['id']}", "/docs", "/healthz"):
                    http.get(page).raise_for_status()
        finally:
            server.terminate()
