"""Paths that lead nowhere, or not where they seem to."""

import pytest

from ordinal_rcnn.cli import main
from tests.datasets.textures import photo, write_dataset
from tests.inference.stub import StubBackend, run_with, write_photos


@pytest.mark.parametrize(
    "command",
    [
        "dataset check d.yaml",
        "dataset export d.yaml",
        "export --weights m.pth",
        "calibrate --weights m.pth --dataset d.yaml --split val",
    ],
)
def test_a_url_is_never_taken_for_a_local_folder(command, capsys):
    assert main([*command.split(), "--output", "s3://fleet/out"]) == 2
    assert "s3://fleet/out is a URL" in capsys.readouterr().err


def test_a_link_loop_is_refused(tmp_path, capsys):
    spec = write_dataset(tmp_path, {"train": [photo("a.jpg")]}, root="loop")
    (tmp_path / "loop").symlink_to("loop")
    assert main(["dataset", "check", str(spec)]) == 2
    assert str(tmp_path / "loop") in capsys.readouterr().err


def test_a_photo_that_links_to_itself_stops_no_other_picture(tmp_path, capsys):
    photos = write_photos(tmp_path / "photos", 1)
    (photos / "van0/loop.jpg").symlink_to("loop.jpg")
    run_with(StubBackend(), tmp_path / "run", photos)
    assert main(["visualize", f"--predictions={tmp_path}/run", f"--output={tmp_path}/out"]) == 1
    assert "Drew 1 of 2 photos" in capsys.readouterr().out
