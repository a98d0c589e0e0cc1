"""TRACKER, on a local MLflow store and with Weights & Biases offline."""

import json
import logging
import sys

import pytest
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase

from ordinal_rcnn.datasets.synthesis import synthesize
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from ordinal_rcnn.training import tracking
from ordinal_rcnn.training.tracking import TrackerHook
from tests.training.builders import fit, scores_of


class FakeTrainer(TrainerBase):
    """A trainer whose loss is its iteration."""

    def __init__(self, tracker, folder, crash_at=None):
        super().__init__()
        self.cfg = CfgNode({"OUTPUT_DIR": str(folder / "run7"), "SOLVER": {"BASE_LR": 0.25}})
        self.crash_at = crash_at
        self.register_hooks([TrackerHook(tracker)])

    def run_step(self):
        if self.iter == self.crash_at:
            raise FloatingPointError
        self.storage.put_scalars(**{"loss": self.iter, "AP-흙 (wet)": 3}, smoothing_hint=False)


@pytest.fixture(autouse=True)
def local(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    places = ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR")
    for name, value in {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/store.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **dict.fromkeys(places, str(tmp_path / "home")),
    }.items():
        monkeypatch.setenv(name, value)


def test_a_crashed_run_is_resumed_in_mlflow(tmp_path):
    client = pytest.importorskip("mlflow").MlflowClient()
    with pytest.raises(FloatingPointError):
        FakeTrainer("mlflow", tmp_path, crash_at=25).train(0, 50)
    experiments = [client.get_experiment_by_name("ordinal-rcnn").experiment_id]
    assert [run.info.status for run in client.search_runs(experiments)] == ["FAILED"]

    FakeTrainer("mlflow", tmp_path).train(20, 50)
    (run,) = client.search_runs(experiments)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "run7")
    assert run.data.params == {"SOLVER.BASE_LR": "0.25"}
    assert run.data.metrics == {"loss": 49, "AP-흙 _wet_": 3}
    history = client.get_metric_history(run.info.run_id, "loss")
    assert sorted((x.step, x.value) for x in history) == [(n, n) for n in (19, 24, 39, 49)]

    FakeTrainer("mlflow", tmp_path).train(0, 1)
    assert len(client.search_runs(experiments)) == 2

    (tmp_path / "run7/tracking.json").write_text('{"mlflow": "gone"}', encoding="utf-8")
    with pytest.raises(OrdinalRCNNError, match=r"Cannot log to mlflow.*delete .*tracking\.json"):
        FakeTrainer("mlflow", tmp_path).train(20, 50)


def test_a_real_training_logs_its_config_losses_and_scores(tmp_path):
    client = pytest.importorskip("mlflow").MlflowClient()
    spec = synthesize(tmp_path / "data", counts={"train": 4, "val": 4}, size=(128, 96))
    fit(spec, tmp_path / "run", "TRACKER", "mlflow", "SOLVER.MAX_ITER", 2)
    run = client.get_run(json.loads((tmp_path / "run/tracking.json").read_bytes())["mlflow"])
    assert (run.info.status, run.data.params["SOLVER.MAX_ITER"]) == ("FINISHED", "2")
    assert run.data.metrics["total_loss"] > 0
    assert run.data.metrics["overall/MAE"] == pytest.approx(
        scores_of(tmp_path / "run")["overall"]["MAE"]
    )


def test_an_offline_run_in_wandb(tmp_path):
    wandb = pytest.importorskip("wandb")
    from wandb.proto.wandb_internal_pb2 import Record

    try:
        FakeTrainer("wandb", tmp_path).train(0, 50)
    finally:
        wandb.teardown()
    (file,) = tmp_path.glob("run7/wandb/offline-run-*/*.wandb")
    # A header of 7 bytes, then records: a checksum, a length, a kind and the message.
    data, records = file.read_bytes()[7:], []
    while len(data) > 7 and data[6] == 1:
        end = 7 + int.from_bytes(data[4:6], "little")
        records.append(Record.FromString(data[7:end]))
        data = data[end:]

    def values(items):
        return {x.key or x.nested_key[0]: json.loads(x.value_json) for x in items}

    (run,) = [record.run for record in records if record.HasField("run")]
    assert (run.project, run.display_name) == ("ordinal-rcnn", "run7")
    assert values(run.config.update)["SOLVER.BASE_LR"] == 0.25
    rows = [values(record.history.item) for record in records if record.HasField("history")]
    assert [(row["iteration"], row["loss"]) for row in rows] == [(n, n) for n in (19, 39, 49)]


def test_a_tracker_that_is_lost_does_not_end_the_training(tmp_path, monkeypatch, caplog):
    class Lost:
        def start(self, *_):
            return "1"

        def log(self, *_, **__):
            raise ConnectionError("no route")

        finish = log

    monkeypatch.setitem(tracking._TRACKERS, "mlflow", Lost)
    trainer = FakeTrainer("mlflow", tmp_path)
    trainer.train(0, 50)
    (warning,) = [x.getMessage() for x in caplog.records if x.levelno == logging.WARNING]
    assert trainer.iter == 50 and "no route" in warning


@pytest.mark.parametrize(
    ("name", "switch", "off"),
    [("mlflow", "MLFLOW_DISABLE_TELEMETRY", "true"), ("wandb", "WANDB_ERROR_REPORTING", "false")],
)
def test_telemetry_is_off_before_the_import(monkeypatch, name, switch, off):
    seen = []
    monkeypatch.delenv(switch)
    monkeypatch.setattr(
        tracking, "import_extra", lambda *_: seen.append(tracking.os.getenv(switch))
    )
    TrackerHook(name)
    assert seen == [off]


def test_an_unknown_or_missing_tracker_is_refused(monkeypatch):
    with pytest.raises(OrdinalRCNNError, match=r"TRACKER is 'mlfow'.*mlflow"):
        TrackerHook("mlfow")
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(OrdinalRCNNError, match=r"pip install .*\[wandb\]"):
        TrackerHook("wandb")
