"""The command itself, with a real ONNX model, in a process that cannot import torch."""

import csv
import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from ordinal_rcnn.cli import main
from tests.fleet.service.harness import TOKEN, Service, client
from tests.fleet.service.receiver import SECRET, receiving, wait_until

RELEASED = Path(__file__).parents[2] / "released/ffd7e59"
WEIGHTS, POLICY = (
    f"--weights={RELEASED / 'calibrated.onnx'}",
    f"--policy={RELEASED / 'policy.yaml'}",
)
PHOTO = (RELEASED / "data/val/synthetic_val_00010.jpg").read_bytes()


def command(folder, *flags, without="torch"):
    code = (
        f"import sys; sys.modules['{without}'] = None; import ordinal_rcnn.cli as c; exit(c.main())"
    )
    return [sys.executable, "-c", code, "serve", WEIGHTS, f"--data={folder}", *flags]


@contextmanager
def serving(folder, database=None, flags=(POLICY,)):
    variables = {"ORDINAL_RCNN_TOKEN": TOKEN, "ORDINAL_RCNN_DATABASE": database or ""}
    variables["ORDINAL_RCNN_WEBHOOK_SECRET"] = SECRET
    with subprocess.Popen(
        command(folder, "--port=0", *flags),
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = process.stdout.readline().removeprefix("Serving on ").strip()
            assert url.startswith("http://127.0.0.1:")
            with client(url, headers={"Authorization": f"Bearer {TOKEN}"}) as http:
                yield process, Service(http, None, None, url)
        finally:
            process.kill()


def test_verdicts_equal_those_of_predict_and_decide_and_sigterm_loses_none(tmp_path):
    output = f"--output={tmp_path}"
    split = [f"--dataset={RELEASED / 'data/dataset.yaml'}", "--split=val"]
    assert main(["predict", WEIGHTS, *split, output]) == 0
    assert main(["decide", f"--predictions={tmp_path}", POLICY, output]) == 0
    run = json.loads((tmp_path / "predictions.json").read_bytes())
    with (tmp_path / "decisions.csv").open(encoding="utf-8-sig") as file:
        expected = {row["vehicle"]: (row["verdict"], row["reason"]) for row in csv.DictReader(file)}
    assert len({verdict for verdict, _ in expected.values()}) >= 3
    vehicles = defaultdict(list)
    for entry in run["images"]:
        vehicles[entry["group"]].append(entry)

    def file(entry):
        return entry["file_name"], (RELEASED / "data/val" / entry["file_name"]).read_bytes()

    def own(entry):
        return {key: value for key, value in entry.items() if key not in ("group", "columns")}

    with serving(tmp_path / "data") as (process, service):
        for vehicle, entries in vehicles.items():
            files = [("photos", file(entry)) for entry in entries]
            form = {"vehicle": vehicle, "views": [entry["columns"]["view"] for entry in entries]}
            answer = service.http.post("/v1/inspections", data=form, files=files).json()
            assert (answer["verdict"], answer["reason"]) == expected[vehicle]
            assert list(map(own, answer["photos"])) == list(map(own, entries))
            assert answer["model"]["sha256"] == run["model"]["sha256"]
        alone = service.http.post("/v1/predict", files={"photo": file(entries[0])}).json()
        assert own(alone) == own(entries[0])

        part = b'--b\r\nContent-Disposition: form-data; name="photo"; filename="a.jpg"\r\n\r\n'
        body = part + PHOTO + b"\r\n--b--\r\n"
        with socket.create_connection(("127.0.0.1", service.http.base_url.port), 60) as upload:
            upload.sendall(
                f"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
                f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {len(body)}\r\n"
                "Expect: 100-continue\r\n\r\n".encode()
            )
            assert upload.recv(1000).startswith(b"HTTP/1.1 100")
            with socket.create_connection(upload.getpeername(), 60) as idle:
                idle.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
                assert idle.recv(1000).startswith(b"HTTP/1.1 200")
                process.terminate()
                while idle.recv(1000):  # it closes once the shutdown has begun
                    pass
            upload.sendall(body)
            assert upload.recv(1000).startswith(b"HTTP/1.1 200")
        assert process.wait(60) == 0


def test_what_was_answered_survives_a_kill(tmp_path, database):
    with serving(tmp_path, database) as (process, service):
        service.mark(service.inspect("van1", PHOTO), "washed")
        answer = service.inspect("van2", PHOTO, key="k")
        process.send_signal(signal.SIGKILL)
    with serving(tmp_path, database) as (_, service):
        assert service.http.get(f"/v1/inspections/{answer['id']}").json() == answer
        assert service.inspect("van2", PHOTO, key="k") == answer
        assert service.states() == {"van1": "washed", "van2": "act"}
        assert service.http.get(f"/inspections/{answer['id']}/photos/0/large.jpg").is_success
    assert (tmp_path / "inspections.db").exists() == (database is None)


def test_deliveries_survive_a_kill_in_the_middle_of_one(tmp_path, database):
    with receiving() as receiver:
        flags, receiver.status = (POLICY, f"--webhook={receiver.url}"), None
        with serving(tmp_path, database, flags) as (process, service):
            service.inspect("van", PHOTO)
            wait_until(lambda: receiver.attempts)
            service.wash("van")
            process.send_signal(signal.SIGKILL)
        receiver.status = 204
        with serving(tmp_path, database, flags):
            assert receiver.changes(2) == [("van", None, "act"), ("van", "act", "washed")]
    assert receiver.attempts[0] == receiver.attempts[1] != receiver.attempts[2]


def test_the_default_policy_is_printed_and_saved_and_its_edits_apply(tmp_path):
    saved = tmp_path / "policy.yaml"
    with serving(tmp_path, flags=()) as (process, service):
        assert service.inspect("van1", PHOTO)["verdict"] == "act"
        process.terminate()
        printed = process.stdout.read()
    assert str(saved) in printed and "moderate" in printed
    edited = saved.read_text("utf-8").replace("least: moderate", "least: light")
    assert "least: light" in edited
    saved.write_text(edited, encoding="utf-8")
    with serving(tmp_path, flags=()) as (_, service):
        used = service.inspect("van1", PHOTO)["policy"]["sha256"]
    assert used == hashlib.sha256(edited.encode()).hexdigest()


def test_a_missing_extra_is_named(tmp_path):
    done = subprocess.run(
        command(tmp_path, "--port=0", without="uvicorn"), capture_output=True, text=True
    )
    assert done.returncode == 2 and 'pip install ".[serve]"' in done.stderr
    assert "Traceback" not in done.stderr


def test_a_port_in_use_is_named(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--port={taken.getsockname()[1]}"
        assert main(["serve", WEIGHTS, POLICY, f"--data={tmp_path}", port]) == 2
    assert "Change --host or --port" in capsys.readouterr().err
