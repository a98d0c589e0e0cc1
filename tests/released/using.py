"""What the generators and the tests both do, through documented commands and routes only."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from ordinal_rcnn.cli import main

PROGRAM = [sys.executable, "-m", "ordinal_rcnn"]
PREDICT_FLEET = "predict --weights transformer.onnx --input fleet fleet.csv"
LOAD_NIGHT = "depot load --predictions night --policy policy.yaml --data depot --site Yard"
TAKEN_AT = 1_780_000_000
"""The time of the fleet's files. A journal knows a photo by it, and git does not keep it."""


def run(command, code=0):
    assert main(shlex.split(command)) == code, command


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def photo(number):
    return Path(f"data/val/synthetic_val_{number:05}.jpg")


def lay_out_fleet():
    """Make `fleet/`, a night's photos with every kind of clutter, which git could not hold."""
    fleet = Path("fleet")
    for row in read_rows("fleet.csv"):
        if row["number"]:
            (fleet / row["file_name"]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(photo(int(row["number"])), fleet / row["file_name"])
    for folder in ("empty", ".thumbnails", "drawn"):
        (fleet / folder).mkdir()
    for name in ("notes.txt", ".DS_Store", "van1/a.mov", "van1/._a.jpg", "broken/b.jpg"):
        (fleet / name).write_bytes(b"not a photo")
    shutil.copy(photo(1), fleet / ".thumbnails/a.jpg")
    shutil.copy(photo(1), fleet / "drawn/a.jpg")
    (fleet / "drawn/.ordinal-rcnn-pictures.json").write_bytes(b'["a.jpg"]')
    for path in fleet.rglob("*"):
        os.utime(path, (TAKEN_AT, TAKEN_AT))
    (fleet / "van1/up").symlink_to("..")


@contextmanager
def serving(more_flags=""):
    """Serve `depot/`, with no expiry of its photos, and yield a client."""
    flags = "--weights transformer.onnx --policy policy.yaml --data depot --port 0"
    command = [*PROGRAM, "serve", *f"{flags} {more_flags}".split(), "--keep-days", "36500"]
    plain = {name: value for name, value in os.environ.items() if "ORDINAL_RCNN" not in name}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=plain) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()


def upload(client, numbers, key=None, **fields):
    """Send photos by their numbers, where 0 is a broken one, and return the inspection."""
    files = [
        ("photos", (f"{n}.jpg", photo(n).read_bytes() if n else b"not a photo")) for n in numbers
    ]
    headers = {"Idempotency-Key": key} if key else {}
    response = client.post("/v1/inspections", data=fields, files=files, headers=headers)
    return response.raise_for_status().json()
