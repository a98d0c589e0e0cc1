import csv
import json
import re
import signal
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ordinal_rcnn import OrdinalRCNNError, Predictions
from ordinal_rcnn.structures.storage import locked
from tests.inference.stub import StubBackend, paint, run_with, write_photos

STOPPED_RUN = """
import os, resource, signal, sys
from pathlib import Path
from tests.inference.stub import StubBackend, run_with

folder, how = Path(sys.argv[1]), sys.argv[2]

class Killed(StubBackend):
    def detect(self, *arguments):
        if how == "killed" and self.calls == 5:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().detect(*arguments)

if how == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
run_with(Killed(path=folder / "model"), folder / "out", folder / "photos")
"""


@pytest.fixture
def run(tmp_path):
    """Run on twelve photos, and return the number that reached the network."""
    write_photos(tmp_path / "photos", 12)
    (tmp_path / "model").write_bytes(b"weights")

    def run(output="out", threshold=0.05, paths=("photos",), **options):
        backend = StubBackend(path=tmp_path / "model")
        paths = [tmp_path / path for path in paths]
        run_with(backend, tmp_path / output, *paths, score_threshold=threshold, **options)
        return backend.calls

    return run


def results(folder):
    files = [(folder / name).read_bytes() for name in ("predictions.json", "predictions.csv")]
    return [re.sub(rb'"predicted_at":"[^"]*"', b"", data) for data in files]


@pytest.mark.parametrize("how", ["killed", "full"])
def test_a_stopped_run_resumes_to_the_same_files(tmp_path, run, how):
    run()  # the night before
    command = [sys.executable, "-B", "-c", STOPPED_RUN, tmp_path, how]
    stopped = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    if how == "killed":
        assert stopped.returncode == -signal.SIGKILL
    else:
        assert "make room, then continue with `predict --resume`" in stopped.stderr
    for name in ("out", "out/predictions.json"):
        with pytest.raises(OrdinalRCNNError, match="did not finish"):
            Predictions.load(tmp_path / name)

    assert 0 < run(resume=True) < 10
    assert run("unbroken") == 12
    assert results(tmp_path / "out") == results(tmp_path / "unbroken")
    assert len(Predictions.load(tmp_path / "out").images) == 12


def test_a_journal_that_ends_anywhere_resumes(tmp_path, run):
    run()
    expected = results(tmp_path / "out")
    (journal,) = (tmp_path / "out").glob(".journal*")
    whole = journal.read_bytes()
    for end in (0, 9, whole.index(b"\n"), whole.index("진".encode()) + 1, len(whole) - 1):
        journal.write_bytes(whole[:end])
        run(resume=True)
        assert results(tmp_path / "out") == expected
        assert journal.read_bytes() == whole


def test_resuming_redoes_only_new_changed_and_failed_photos(tmp_path, run):
    photos = tmp_path / "photos"
    (photos / "van0" / "00.png").write_bytes(b"still arriving")
    assert run(resume=True) == 11
    assert run(resume=True) == 0
    for name in ("van0/00.png", "van1/04.png", "van1/new.png"):
        paint((80, 60), []).save(photos / name)
    (photos / "van2" / "06.png").unlink()
    assert run(resume=True) == 3
    assert run("fresh") == run() == 12
    assert results(tmp_path / "out") == results(tmp_path / "fresh")


def test_resuming_with_another_model_or_threshold_is_refused_and_loses_nothing(tmp_path, run):
    run()
    with pytest.raises(OrdinalRCNNError, match=r"another score threshold \(0.05, not 0.5\)"):
        run(threshold=0.5, resume=True)
    (tmp_path / "model").write_bytes(b"retrained")
    with pytest.raises(OrdinalRCNNError, match="another model"):
        run(resume=True)
    (tmp_path / "model").write_bytes(b"weights")
    assert run(resume=True) == 0


@pytest.mark.parametrize("count", [5, 13])
def test_parts_add_up_to_the_whole_run(tmp_path, run, count):
    calls = [run(f"night/{index}", shard=f"{index}/{count}") for index in range(1, count + 1)]
    assert sum(calls) == run() == 12
    assert max(calls) - min(calls) == 1
    assert Predictions.load(tmp_path / "night") == Predictions.load(tmp_path / "out")


def test_two_parts_cannot_share_a_folder(run):
    run(shard="1/2")
    with pytest.raises(OrdinalRCNNError, match="folder of its own"):
        run(shard="2/2")
    assert run(shard="1/2", resume=True) == 0


def test_the_table_lists_clean_and_broken_photos_and_keeps_text_as_text(tmp_path, run):
    paint((80, 60), []).save(tmp_path / "photos" / "clean.png")
    (tmp_path / "photos" / "broken.png").touch()
    run()
    with (tmp_path / "out" / "predictions.csv").open(encoding="utf-8-sig") as file:
        broken, clean, first, second, *_ = csv.DictReader(file)
    assert (bool(broken["error"]), clean["error"], clean["class"]) == (True, "", "")
    assert (first["class"], second["class"]) == ("진흙", "'=1+1")
    assert [second[key] for key in ("grade_name", "x", "height")] == ["moderate", "1.0", "30.0"]


def test_results_are_not_held_in_memory(tmp_path):
    patches = [(x, y, 2, 2, 0, 1) for x in range(0, 80, 8) for y in range(0, 60, 12)]
    peaks = []
    for count in (4, 40):
        (folder := tmp_path / str(count)).mkdir()
        for number in range(count):
            paint((80, 60), patches).save(folder / f"{number}.png")
        tracemalloc.start()
        run_with(StubBackend(), folder / "out", folder)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 500_000  # 1,800 more detections take over 2 MB


def test_a_run_that_fails_before_its_first_photo_also_retires_the_old_file(tmp_path, run):
    before = datetime.now(UTC).replace(microsecond=0)
    run()
    assert before <= Predictions.load(tmp_path / "out").predicted_at <= datetime.now(UTC)
    old = results(tmp_path / "out")
    with pytest.raises(OrdinalRCNNError, match="no file or folder"):
        run(paths=["not mounted"])
    with pytest.raises(OrdinalRCNNError, match=r"delete .*predictions\.json\.unfinished"):
        Predictions.load(tmp_path / "out")
    assert results(tmp_path / "out") == old


def test_a_part_from_last_night_is_refused_among_tonights(tmp_path, run):
    run("night/1", shard="1/2")
    run("night/2", shard="2/2")
    paint((81, 60), []).save(tmp_path / "photos" / "van0" / "01.png")
    run("night/1", shard="1/2")
    with pytest.raises(OrdinalRCNNError, match="another list of photos"):
        Predictions.load(tmp_path / "night")


def test_an_unfinished_part_retires_a_whole_run_in_the_folder_above(tmp_path, run):
    run("night")
    with pytest.raises(OrdinalRCNNError):
        run("night/1", shard="1/2", paths=["not mounted"])
    with pytest.raises(OrdinalRCNNError, match="holds both"):
        Predictions.load(tmp_path / "night")


def test_a_second_run_into_a_folder_is_refused(tmp_path, run):
    with locked(tmp_path / "out"), pytest.raises(OrdinalRCNNError, match="Another run is writing"):
        run()
    assert run() == 12


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("predictions.json", '{"mine": 1}', "not an earlier output"),
        ("predictions.csv", "file_name,vehicle\nvan0/00.png,a\n", "is an input"),
    ],
)
def test_a_file_of_the_users_is_never_replaced(tmp_path, run, name, text, message):
    (path := tmp_path / "photos" / name).write_text(text, encoding="utf-8")
    with pytest.raises(OrdinalRCNNError, match=message):
        run("photos", paths=["photos", *["photos/predictions.csv"] * name.endswith("csv")])
    assert path.read_text(encoding="utf-8") == text


def test_a_run_into_its_own_input_gives_the_same_files_twice(tmp_path, run):
    (tmp_path / "photos" / "notes.txt").touch()
    run("photos")
    first = results(tmp_path / "photos")
    assert run("photos", resume=True) == 0
    assert results(tmp_path / "photos") == first
    assert json.loads(first[0].replace(b",,", b","))["passed_over"] == [
        {"file_name": "notes.txt", "reason": "it is a document"}
    ]


def test_a_manifests_columns_reach_both_files_even_when_resumed(tmp_path, run):
    run()
    rows = "file_name,vehicle,Site\nvan0/00.png,bus,north\n"
    (tmp_path / "m.csv").write_text(rows, encoding="utf-8")
    assert run(paths=["photos", "m.csv"], resume=True) == 0
    first = Predictions.load(tmp_path / "out").images[0]
    assert (first.group, first.columns) == ("bus", {"site": "north"})
    with (tmp_path / "out" / "predictions.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert (row["group"], row["site"], row["overall"]) == ("bus", "north", "light")
