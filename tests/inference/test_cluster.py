"""`predict --ray` on a cluster of two nodes, both on the loopback address."""

import os
import re
import socket
import subprocess
import sys

from ordinal_rcnn.cli import main
from tests.inference.stub import ONNX, PHOTOS

ON_TWO_NODES = """
import os, signal, sys, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import ray
from ray.cluster_utils import Cluster
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands import predict
from ordinal_rcnn.commands.load_predictor import load_predictor

folder, driver = Path(sys.argv[1]), os.getpid()

def load(*arguments, **options):
    # Wait until both nodes have work. Then the first worker to get here dies with its task.
    if os.getpid() != driver:
        assert options["device"] == "cpu"  # and not "auto", which would take the first GPU
        (folder / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        while len(list(folder.glob("node-*"))) < 2:
            time.sleep(0.1)
        try:
            (folder / "killed").mkdir()
            os.kill(os.getpid(), signal.SIGKILL)
        except FileExistsError:
            pass
    return load_predictor(*arguments, **options)

predict.load_predictor = load
node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 * 1024**2}
cluster = Cluster(True, head_node_args={"include_dashboard": False, **node})
try:
    assert cluster.address.startswith("127.0.0.1:")
    run = ThreadPoolExecutor().submit(main, [*sys.argv[2:], "--ray", cluster.address])
    while not (run.done() or list(folder.glob("node-*"))):
        time.sleep(0.1)
    cluster.add_node(**node)  # once work has begun
    sys.exit(run.result())
finally:
    cluster.shutdown()
"""


def command(output, *paths):
    return [*map(str, ["predict", "--weights", ONNX, "--output", output, "--input", *paths])]


def results(folder):
    files = [(folder / name).read_bytes() for name in ("predictions.json", "predictions.csv")]
    return [re.sub(rb'"predicted_at":"[^"]*"', b"", data) for data in files]


def test_a_cluster_that_gains_a_node_and_loses_a_worker_writes_what_one_process_does(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    (photos / "van7").symlink_to(PHOTOS)
    (photos / os.fsdecode(b"broken \xc2\xf7.jpg")).touch()
    # Even with usage reports off, a head node asks the clouds' metadata addresses where it runs,
    # unless it finds this file, and posts to the report's URL that they are off. Without the last
    # variable it looks for a route to the outside.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
    settings = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    done = subprocess.run(
        [sys.executable, "-c", ON_TWO_NODES, tmp_path, *command(tmp_path / "ray", photos)],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert "1 of 25 photos could not be read" in done.stderr, done.stderr
    assert (len(list(tmp_path.glob("node-*"))), (tmp_path / "killed").exists()) == (2, True)
    assert main(command(tmp_path / "one", photos)) == done.returncode == 1
    assert results(tmp_path / "ray") == results(tmp_path / "one")


def test_an_address_with_no_cluster_is_refused_at_once(tmp_path, capsys):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert main([*command(tmp_path, PHOTOS), "--ray", address]) == 2
    assert f"Cannot join the Ray cluster at {address}" in capsys.readouterr().err
