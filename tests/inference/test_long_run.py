import csv
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from ordinal_rcnn import OrdinalRCNNError, Predictions
from ordinal_rcnn.inference import Predictor
from ordinal_rcnn.inference.inputs import find_inputs
from ordinal_rcnn.inference.long_run import predict_to_folder
from tests.inference.stub import StubBackend, paint, write_photos

STOPPED_RUN = """
import os, resource, signal, sys
from pathlib import Path
from ordinal_rcnn.inference import Predictor
from ordinal_rcnn.inference.inputs import find_inputs
from ordinal_rcnn.inference.long_run import predict_to_folder
from tests.inference.stub import StubBackend

folder, how = Path(sys.argv[1]), sys.argv[2]

class Killed(StubBackend):
    def detect(self, *arguments):
        if how == "killed" and self.calls == 5:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().detect(*arguments)

if how == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
predictor = Predictor(Killed(path=folder / "model"))
predict_to_folder(predictor, find_inputs([folder / "photos"]), folder / "out")
"""


@pytest.fixture
def run(tmp_path):
    """Run on twelve photos, and return the number that reached the network."""
    write_photos(tmp_path / "photos", 12)
    (tmp_path / "model").write_bytes(b"weights")

    def run(output="out", threshold=0.05, **options):
        backend = StubBackend(path=tmp_path / "model")
        inputs = find_inputs([tmp_path / "photos"])
        predict_to_folder(Predictor(backend, threshold), inputs, tmp_path / output, **options)
        return backend.calls

    return run


def results(folder):
    return [(folder / name).read_bytes() for name in ("predictions.json", "predictions.csv")]


@pytest.mark.parametrize("how", ["killed", "full"])
def test_a_stopped_run_resumes_to_the_same_files(tmp_path, run, how):
    command = [sys.executable, "-B", "-c", STOPPED_RUN, tmp_path, how]
    stopped = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    if how == "killed":
        assert stopped.returncode == -signal.SIGKILL
    else:
        assert "make room, then run the same command with --resume" in stopped.stderr
    assert not (tmp_path / "out" / "predictions.json").exists()

    assert 0 < run(resume=True) < 10
    assert run("unbroken") == 12
    assert results(tmp_path / "out") == results(tmp_path / "unbroken")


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
    calls = [run(f"night/{index}", part=(index, count)) for index in range(1, count + 1)]
    assert sum(calls) == run() == 12
    assert max(calls) - min(calls) == 1
    assert Predictions.load(tmp_path / "night") == Predictions.load(tmp_path / "out")


def test_two_parts_cannot_share_a_folder(run):
    run(part=(1, 2))
    with pytest.raises(OrdinalRCNNError, match="folder of its own"):
        run(part=(2, 2))
    assert run(part=(1, 2), resume=True) == 0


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
        predict_to_folder(Predictor(StubBackend()), find_inputs([folder]), folder / "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 500_000  # 1,800 more detections take over 2 MB
