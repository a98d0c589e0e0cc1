"""`predict` on S3, against moto's server on the loopback address."""

import logging
import threading
import uuid

import fsspec
import pytest
from moto.server import create_backend_app
from werkzeug.serving import make_server

from ordinal_rcnn import OrdinalRCNNError, Predictions, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.inference import journal
from ordinal_rcnn.inference.inputs import find_inputs
from tests.inference.stub import ONNX, PHOTOS, RELEASED, StubBackend, run_with, write_photos


class Server:
    """S3 with five keys to a page, which answers the reads of `failing` keys with their status."""

    def __init__(self):
        self.app = create_backend_app("s3")
        self.failing, self.later_pages = {}, 0

    def __call__(self, request, respond):
        if "list-type" in (query := request["QUERY_STRING"]) and "max-keys" not in query:
            request["QUERY_STRING"] += "&max-keys=5"
            self.later_pages += "continuation-token" in query
        statuses = self.failing.get(request["PATH_INFO"].rpartition("/")[2])
        if statuses and request["REQUEST_METHOD"] == "GET":
            status, code = statuses.pop()
            respond(status, [])
            return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]
        return self.app(request, respond)


@pytest.fixture(scope="module")
def server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    http = make_server("127.0.0.1", 0, app := Server(), threaded=True)
    threading.Thread(target=http.serve_forever).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        options = {"endpoint_url": f"http://127.0.0.1:{http.port}", "key": "a", "secret": "b"}
        patch.setitem(fsspec.config.conf, "s3", options)
        yield app
    http.shutdown()


@pytest.fixture
def bucket(server, tmp_path):
    """A bucket whose `photos` are the twelve in tmp_path/photos."""
    name = f"s3://{uuid.uuid4().hex}"
    fsspec.filesystem("s3").mkdir(name)
    fsspec.filesystem("s3").put(str(write_photos(tmp_path / "photos", 12)), f"{name}/photos", True)
    return name


def test_model_photos_and_results_may_all_be_in_a_bucket(server, bucket, tmp_path):
    s3 = fsspec.filesystem("s3")
    s3.put(str(ONNX), f"{bucket}/model.onnx")
    s3.put(str(PHOTOS), f"{bucket}/val", recursive=True)
    server.later_pages = 0
    words = f"--weights {bucket}/model.onnx --input {bucket}/val --output {bucket}/out --resume"
    assert main(["predict", *words.split()]) == 0
    assert server.later_pages >= 4

    found, expected = Predictions.load(f"{bucket}/out"), load_predictor(ONNX).predict(PHOTOS)
    assert (found.images, found.passed_over) == (expected.images, expected.passed_over)
    assert (str(found.root), found.model.sha256) == (f"{bucket}/val", expected.model.sha256)


def test_a_checkpoint_may_be_in_a_bucket(bucket):
    fsspec.filesystem("s3").put(str(RELEASED / "boxes.pth"), f"{bucket}/boxes.pth")
    remote, local = (load_predictor(f"{place}/boxes.pth") for place in (bucket, RELEASED))
    assert (
        remote.predict(f"{bucket}/photos/van0").images
        == local.predict(f"{bucket}/photos/van0").images
    )


def test_a_failing_read_is_retried_or_reported_and_done_on_resuming(server, bucket):
    server.failing = {
        "01.png": [("503 Slow Down", "SlowDown")],
        "04.png": [("403 Forbidden", "AccessDenied")],
    }
    summary = run_with(StubBackend(), f"{bucket}/out", f"{bucket}/photos")
    assert summary.errors == ["van1/04.png: AccessDenied"]
    assert server.failing == {"01.png": [], "04.png": []}

    s3 = fsspec.filesystem("s3")
    s3.copy(f"{bucket}/photos/van0/00.png", f"{bucket}/photos/van3/11.png")
    summary = run_with(StubBackend(), f"{bucket}/out", f"{bucket}/photos", resume=True)
    assert (summary.errors, summary.resumed) == ([], 10)
    assert run_with(StubBackend(), f"{bucket}/out", f"{bucket}/photos").resumed == 0
    assert len(s3.glob(f"{bucket}/out/.journal*")) == 1


def test_a_stopped_run_resumes_from_what_reached_the_bucket(bucket, tmp_path, monkeypatch):
    class Stopped(StubBackend):
        def detect(self, *arguments):
            if self.calls == 5:
                monkeypatch.setattr(
                    journal._RemoteJournal, "upload", lambda _: None
                )  # as if killed
                raise KeyboardInterrupt
            return super().detect(*arguments)

    run_with(StubBackend(), f"{bucket}/out", tmp_path / "photos")
    expected = Predictions.load(f"{bucket}/out")
    monkeypatch.setattr(journal, "UPLOAD_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run_with(Stopped(), f"{bucket}/out", tmp_path / "photos")
    monkeypatch.undo()
    with pytest.raises(OrdinalRCNNError, match="did not finish"):
        Predictions.load(f"{bucket}/out")
    assert run_with(StubBackend(), f"{bucket}/out", tmp_path / "photos", resume=True).resumed == 5
    assert Predictions.load(f"{bucket}/out") == expected


def test_a_manifest_may_be_in_a_bucket_or_list_urls(bucket, tmp_path):
    rows = "file_name,vehicle,site\n{0}photos/van0/00.png,bus,north\n{0}photos/gone.png,bus,north\n"
    fsspec.filesystem("s3").pipe(f"{bucket}/m.csv", rows.format("").encode())
    (tmp_path / "m.csv").write_text(rows.format(f"{bucket}/"), encoding="utf-8")
    for manifest, start in ((f"{bucket}/m.csv", ""), (tmp_path / "m.csv", f"{bucket}/")):
        run_with(StubBackend(), tmp_path / "out", manifest)
        gone, read = Predictions.load(tmp_path / "out").images
        assert (gone.file_name, gone.error) == (
            f"{start}photos/gone.png",
            "No such file or directory",
        )
        assert (read.group, read.columns, len(read.detections)) == ("bus", {"site": "north"}, 1)


def test_a_missing_bucket_or_folder_is_refused(bucket, tmp_path):
    with pytest.raises(OrdinalRCNNError, match="no file or folder"):
        run_with(StubBackend(), tmp_path / "out", f"{bucket}/photo")
    with pytest.raises(OrdinalRCNNError, match="Cannot write"):
        run_with(StubBackend(), f"{bucket}-typo/out", f"{bucket}/photos")


def test_an_empty_folder_is_accounted_for(bucket):
    for key in ("photos/", "photos/van0/", "photos/van9/"):  # as a console makes folders
        fsspec.filesystem("s3").call_s3("put_object", Bucket=bucket[5:], Key=key, Body=b"")
    found = find_inputs([f"{bucket}/photos"])
    assert len(found.photos) == 12
    assert [(x.file_name, x.code) for x in found.passed_over] == [("van9/", "empty_folder")]


@pytest.mark.parametrize("folder", ["site [2]", "a*b", "what?"])
def test_a_path_in_a_bucket_is_never_read_as_a_pattern(bucket, tmp_path, folder):
    s3 = fsspec.filesystem("s3")
    for photo in (tmp_path / "photos").glob("*/*"):
        s3.pipe_file(f"{bucket}/{folder}/in/{photo.parent.name}/{photo.name}", photo.read_bytes())
    photos, night = f"{bucket}/{folder}/in", f"{bucket}/{folder}/out"
    for resume, calls in ((False, 6), (True, 0), (False, 6)):
        for part in "12":
            backend = StubBackend()
            run_with(backend, f"{night}/{part}", photos, shard=f"{part}/2", resume=resume)
            assert backend.calls == calls
    found = Predictions.load(night)
    assert [photo.error for photo in found.images] == [None] * 12
    assert str(found.root) == photos


SIGNATURE = "X-Amz-Credential=key%2F20260101%2Fs3&X-Amz-Signature=a%2Bb%3D%7E"


@pytest.fixture
def signed(tmp_path):
    """Sign the URL of a file below tmp_path, for a server that answers only that very GET."""

    def app(request, respond):
        if request["REQUEST_METHOD"] != "GET" or request["QUERY_STRING"] != SIGNATURE:
            respond("403 Forbidden", [])
            return []
        content = (tmp_path / request["PATH_INFO"].lstrip("/")).read_bytes()
        respond("200 OK", [("Content-Length", str(len(content)))])
        return [content]

    http = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=http.serve_forever).start()
    yield lambda name: f"http://127.0.0.1:{http.port}/{name}?{SIGNATURE}"
    http.shutdown()


@pytest.mark.parametrize("source", ["photos", "manifest", "signed manifest"])
def test_a_model_photos_and_a_manifest_may_be_signed_urls(signed, tmp_path, source):
    write_photos(tmp_path / "my photos", 2)
    (tmp_path / "model.onnx").symlink_to(ONNX)
    urls = [signed(f"my photos/van0/0{number}.png") for number in range(2)]
    rows = "".join(f"{url},van0\n" for url in urls)
    (tmp_path / "list.csv").write_text(f"file_name,vehicle\n{rows}", encoding="utf-8")
    given = {
        "photos": urls,
        "manifest": [str(tmp_path / "list.csv")],
        "signed manifest": [signed("list.csv")],
    }
    words = ["--weights", signed("model.onnx"), "--output", str(tmp_path / "out")]
    assert main(["predict", *words, "--input", *given[source]]) == 0
    found = Predictions.load(tmp_path / "out")
    assert [photo.width for photo in found.images] == [80, 80]
    assert found.model.file == "model.onnx"
    assert main(["visualize", f"--predictions={tmp_path}/out", f"--output={tmp_path}/drawn"]) == 0
