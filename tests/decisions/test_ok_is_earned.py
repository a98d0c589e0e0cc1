"""For any folder tree and manifest, a vehicle with a dirty or unread photo is listed, not `ok`."""

import io
import os
import random
import unicodedata
from collections import Counter
from functools import cache

import pytest

from ordinal_rcnn.core.errors import OrdinalRCNNError
from ordinal_rcnn.inference import Predictor
from ordinal_rcnn.workflows.decide import decide
from tests.inference.stub import StubBackend, paint

POLICY = {
    "min_brightness": 0,
    "min_sharpness": 0,
    "rules": [{"overall_at_least": "moderate", "min_score": 0.5}],
}
FOLDERS = ["van7", "Van 8", "12가3456", unicodedata.normalize("NFD", "차9"), "van70", "a.jpg"]
INNER = ["", "", "closeups/", "r1/start/", "van7/"]
STEMS = ["IMG_0001", "IMG_0001", "front", "뒤 #2", os.fsdecode(b"\xc2\xf7"), "a.rf.0f", "50%"]
ENDINGS = {".png": "PNG", ".PNG": "PNG", ".jpg": "PNG", "": "PNG", ".gif": "GIF", ".dat": "BMP"}
UNREAD = ["empty", "cut", "video", "dangling", "fifo", "unsent"]


@cache
def content(dirty, image_format):
    file = io.BytesIO()
    paint((80, 60), [(10, 10, 20, 30, 0, 2)] * dirty).save(file, image_format)
    return file.getvalue()


def plant(root, rng):
    """Write a tree; return each file's name and its folder's vehicle, and the unsound vehicles."""
    files, unsound = {}, set()
    for folder in rng.sample(FOLDERS, rng.randint(1, 4)):
        for _ in range(rng.randint(1, 3)):
            state = rng.choices(["clean", "dirty", rng.choice(UNREAD)], [6, 2, 1])[0]
            ending = ".mp4" if state == "video" else rng.choice(list(ENDINGS))
            stem = "clip" if state == "video" else rng.choice(STEMS)
            name = f"{folder}/{rng.choice(INNER)}{stem}{ending}"
            if name.casefold() in map(str.casefold, files):
                continue
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            data = content(state == "dirty", ENDINGS.get(ending, "PNG"))
            if state == "dangling":
                path.symlink_to(root / "nowhere")
            elif state == "fifo":
                os.mkfifo(path)
            elif state != "unsent":
                path.write_bytes({"empty": b"", "cut": data[:60], "video": b"?"}.get(state, data))
            files[name] = folder, state
            if state not in ("clean", "unsent"):
                unsound.add(folder)
        if rng.random() < 0.3:
            (root / folder / "notes.txt").write_text("keys in the box", encoding="utf-8")
    return files, unsound


def write_manifest(path, files, rng):
    """List some files, carelessly; return the names that each folder's vehicle may now have."""
    names, unsent, lines = {}, set(), ["file_name,vehicle"]
    for name, (folder, state) in files.items():
        if "\udcc2" in name or (rng.random() < 0.25 and state != "unsent"):
            continue
        plate = rng.choices([f"plate {FOLDERS.index(folder)}", ""], [9, 1])[0]
        spellings = [name, f"./{name}", name.replace("/", "\\"), unicodedata.normalize("NFC", name)]
        if state != "unsent" and rng.random() < 0.1:
            spellings = [name.rpartition("/")[2]]
            plate = f"plate {FOLDERS.index(folder)}"
        lines.append(f"{rng.choice(spellings)},{rng.choice([plate, plate.upper()])}")
        names[folder] = names.get(folder) or plate
        if state == "unsent":
            unsent.add(folder)
    path.write_text("\n".join(lines), encoding="utf-8")
    return names, unsent


def key(name):
    return unicodedata.normalize("NFC", name).casefold()


@pytest.mark.parametrize("given_to", ["neither", "predict", "decide", "both"])
def test_ok_is_earned(tmp_path, given_to):
    predictor, seen = Predictor(StubBackend()), Counter()
    for seed in range(60):
        rng, root = random.Random(seed), tmp_path / str(seed) / "photos"
        files, unsound = plant(root, rng)
        manifest, names = root.with_name("manifest.csv"), {}
        if given_to != "neither":
            names, unsent = write_manifest(manifest, files, rng)
            unsound |= unsent
        try:
            inputs = [root, manifest] if given_to in ("predict", "both") else [root]
            predictor.predict(*inputs).save(saved := root.with_name("predictions.json"))
            listed = manifest if given_to in ("decide", "both") else None
            result = decide(saved, POLICY, manifest=listed)
        except OrdinalRCNNError:
            seen["refused"] += 1
            continue
        verdicts = {key(name): verdict for name, verdict in result.verdicts.items()}
        for folder in unsound:
            verdict = verdicts.get(key(names.get(folder) or folder))
            assert verdict in ("act", "retake"), f"seed {seed}: {folder} in {verdicts}"
        seen.update(verdicts.values())
    assert seen["refused"] < 15
    assert min(seen["ok"], seen["act"], seen["retake"]) >= 10
