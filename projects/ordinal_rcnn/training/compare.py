"""The trainings behind `compare`: an ordinary run for each variant and seed."""

import logging
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from detectron2.config import CfgNode
from detectron2.modeling import build_model

from ..config import FREE_KEYS, flatten
from ..datasets import load_dataset
from ..evaluation.comparison import Entry
from ..evaluation.model_checks import latency
from ..inference import Predictor
from ..modeling.methods import METHODS, find_method
from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError, first_few, suggest
from ..structures.predictions import Predictions
from ..structures.storage import PathLike, locked, read_json, sha256
from . import runs
from .checkpoint import load_model, method_name, read_checkpoint, run_differences
from .dataset_dicts import catalog_split, data_hash, training_hash
from .feature_cache import drop_cache, use_cache
from .recipe import fit_config
from .run_folder import last_checkpoint
from .torch_backend import TorchBackend, network_cost

logger = logging.getLogger(__name__)

_FLAT = "flat"
_HEAD = "MODEL.ORDINAL_HEAD."
_POOLED = "MODEL.FLAT_HEAD.POOLED"
_HEAD_KEYS_OF_FLAT = {f"{_HEAD}DECODER", f"{_HEAD}NUM_GRADES", f"{_HEAD}WHOLE_PHOTO"}
_FLOP_PHOTOS = 3

_NOT_SWEEPABLE = {
    "SEED": "Use --seeds.",
    f"{_HEAD}METHOD": "Use --methods.",
    _POOLED: "The method `flat` is always scored both ways.",
    "DATASETS.TEST": "All rows are scored on one split.",
    **dict.fromkeys(FREE_KEYS, "It does not change the model."),
}


@dataclass(frozen=True)
class Variant:
    """A method with one combination of swept values. It is trained once for each seed.

    Attributes:
        swept: its values of the swept keys, as they were typed.
        label: those values as the end of a row's name.
        cfg: its config, with the derived values filled in.
    """

    method: str
    swept: Mapping[str, str]
    label: str
    cfg: CfgNode

    @property
    def rows(self) -> dict[str, list[str]]:
        """The names of its rows in the table, each with the overrides that it is scored with."""
        if self.method != _FLAT:
            return {self.method + self.label: []}
        return {f"flat_pooled{self.label}": [], f"flat_stock{self.label}": [_POOLED, "False"]}

    def run(self, output: Path, seed: int) -> "Run":
        """Return its run with one seed, in a folder under `output`."""
        values = [f"{key}={quote(value, safe='')}" for key, value in self.swept.items()]
        folder = output / ",".join([self.method, *values]) / f"seed{seed}"
        cfg = self.cfg.clone()
        cfg.OUTPUT_DIR, cfg.SEED = str(folder), seed
        return Run(folder, cfg)


@dataclass(frozen=True)
class Run:
    """One training, in a folder that `train` could just as well have written."""

    folder: Path
    cfg: CfgNode

    @property
    def weights(self) -> Path:
        return self.folder / "model_final.pth"

    @property
    def inference_dir(self) -> Path:
        return self.folder / "inference" / self.cfg.DATASETS.TEST[0]

    @property
    def finished(self) -> bool:
        return self.weights.is_file() and (self.inference_dir / "scores.json").is_file()

    @property
    def record(self) -> dict[str, Any]:
        path = self.folder / "run.json"
        return read_json(path) if path.is_file() else {}

    def check_reusable(self) -> None:
        """Refuse a folder that holds weights of another config or of other data."""
        cfg, paths = self.cfg, {self.weights, last_checkpoint(self.folder) or self.weights}
        ignored = FREE_KEYS | {key for key in flatten(cfg) if not _affects(key, method_name(cfg))}
        for path in filter(Path.is_file, paths):
            checkpoint = read_checkpoint(path)
            differences = run_differences(checkpoint, path, cfg, training_hash(cfg), ignored)
            if self.record.get("data_hash", {}).get("test") != data_hash(cfg.DATASETS.TEST):
                differences.append("the validation data has changed")
            if differences:
                raise OrdinalRCNNError(
                    f"{self.folder} holds a run that does not belong to this comparison: "
                    f"{first_few(differences, 3)}. Repeat the earlier command, give another "
                    "--output, or delete that folder."
                )


def plan_variants(
    config_file: PathLike,
    dataset: PathLike | None,
    overrides: Sequence[str],
    methods: Sequence[str],
    sweep: Mapping[str, Sequence[str]],
) -> tuple[CfgNode, list[Variant]]:
    """Plan a comparison, and refuse whatever would make one of its runs fail.

    Returns:
        The config with no method or sweep applied, and a variant for each method with each
        combination of the swept values that affect it.
    """
    loaded: Any = load_dataset(dataset) if dataset else None  # read once, for all variants
    base = runs.set_up(config_file, loaded, overrides)
    if not base.DATASETS.TEST:
        raise OrdinalRCNNError(
            "The dataset has no `val` split to compare on. Make one with `ordinal-rcnn "
            "dataset split`, or name another as in `DATASETS.TEST '(\"fleet_test\",)'`."
        )
    methods = list(dict.fromkeys(methods)) or [method_name(base)]
    _check_sweep(base, methods, sweep)
    short_keys = {key: key.rpartition(".")[2] for key in sweep}
    if len(set(short_keys.values())) < len(sweep):
        short_keys = {key: key for key in sweep}

    variants = []
    for method in methods:
        keys = [key for key in sweep if _affects(key, method)]
        for values in product(*(dict.fromkeys(sweep[key]) for key in keys)):
            swept = dict(zip(keys, values, strict=True))
            own_overrides = _method_overrides(base, method)
            for pair in swept.items():
                own_overrides += pair
            cfg = runs.set_up(config_file, loaded, [*overrides, *own_overrides])
            fit_config(cfg)
            _check_buildable(cfg)
            label = "".join(f",{short_keys[key]}={value}" for key, value in swept.items())
            variants.append(Variant(method, swept, label, cfg))
    return base, variants


def _check_sweep(cfg: CfgNode, methods: Sequence[str], sweep: Mapping[str, object]) -> None:
    for method in methods:
        if method != _FLAT:
            find_method(method, also_suggest=[_FLAT])
    known = flatten(cfg)
    for key in sweep:
        if key in _NOT_SWEEPABLE:
            raise OrdinalRCNNError(f"{key} cannot be swept. {_NOT_SWEEPABLE[key]}")
        if key not in known:
            raise OrdinalRCNNError(f"Unknown config key {key} in --sweep. {suggest(key, known)}")
        if not any(_affects(key, method) for method in methods):
            raise OrdinalRCNNError(
                f"{key} has no effect on {', '.join(methods)}. Add a method that reads it."
            )


def _affects(key: str, method: str) -> bool:
    """Tell whether a config key can have an effect on a method."""
    if not key.startswith(_HEAD):
        return method == _FLAT or key != _POOLED
    if method == _FLAT:
        return key in _HEAD_KEYS_OF_FLAT
    section, _, subkey = key.removeprefix(_HEAD).partition(".")
    if subkey and section.lower() in METHODS:  # a method's own key, such as ORD2SEQ.DIM
        return issubclass(find_method(method), METHODS[section.lower()])
    return True


def _method_overrides(base: CfgNode, method: str) -> list[str]:
    if method == _FLAT:
        return ["MODEL.ROI_HEADS.NAME", "FlatROIHeads", _POOLED, "True"]
    if method_name(base) == _FLAT:
        return ["MODEL.ROI_HEADS.NAME", "OrdinalROIHeads", f"{_HEAD}METHOD", method]
    return [f"{_HEAD}METHOD", method]


def _check_buildable(cfg: CfgNode) -> None:
    """Build the network, whose constructors check the values that shape it."""
    cfg = cfg.clone()
    cfg.MODEL.DEVICE, cfg.MODEL.TIMM.PRETRAINED = "cpu", False
    build_model(cfg)


def choose_baseline(variants: Sequence[Variant], name: str | None) -> str:
    """Return the row of that name; by default pooled flat, or else softmax, or else the first."""
    rows = [row for variant in variants for row in variant.rows]
    if name is None:
        for method in (_FLAT, "softmax"):
            for variant in variants:
                if variant.method == method:
                    return next(iter(variant.rows))
        return rows[0]
    if name == _FLAT:
        name = "flat_pooled"
    if name not in rows:
        raise OrdinalRCNNError(f"--baseline is {name!r}, which is no row. {suggest(name, rows)}")
    return name


def run_variants(variants: Sequence[Variant], seeds: Sequence[int], output: Path) -> list[Entry]:
    """Train the runs that are not finished yet, and return the rows of the comparison."""
    # Seed by seed, so that an interrupted comparison can be read with fewer seeds.
    planned = [variant.run(output, seed) for seed in seeds for variant in variants]
    for run in planned:
        run.check_reusable()
    pending = [run for run in planned if not run.finished]
    logger.info("%d of %d runs are finished already.", len(planned) - len(pending), len(planned))
    for number, run in enumerate(pending, start=1):
        logger.info("\nRun %d of %d: %s", number, len(pending), run.folder)
        with locked(run.folder):
            runs.train(run.cfg, resume=bool(last_checkpoint(run.folder)))

    entries = []
    for variant in variants:
        values = flatten(variant.cfg)
        settings = {"method": variant.method} | {key: values[key] for key in variant.swept}
        by_seed = {seed: variant.run(output, seed) for seed in seeds}
        for name, overrides in variant.rows.items():
            predictions = {seed: _predict(run, overrides) for seed, run in by_seed.items()}
            cost = _measure_cost(list(by_seed.values()), overrides)
            entries.append(Entry(name, predictions, settings, cost))
    return entries


def _predict(run: Run, overrides: Sequence[str]) -> Path:
    """Return the file of a run's validation predictions, and write it unless it is up to date."""
    # Not training's own predictions.json, which `train --eval-only` with other keys overwrites.
    name = "predictions_stock.json" if overrides else "predictions_compared.json"
    path = run.inference_dir / name
    made_by = Predictions.load(path).model if path.is_file() else None
    if not made_by or made_by.sha256 != sha256(run.weights):
        logger.info("Predicting into %s.", path)
        model, predictor, split = _load(run, overrides)
        use_cache(model, run.cfg)
        predictor.predict_split(split).save(path)
        drop_cache(model)
    return path


def _measure_cost(seeded: Sequence[Run], overrides: Sequence[str]) -> dict[str, float | None]:
    """Measure the first run's model on a few photos, and average the known training times."""
    _, predictor, split = _load(seeded[0], overrides)
    milliseconds, photos = latency(predictor, split)
    seconds = [run.record["seconds"] for run in seeded if run.record.get("seconds") is not None]
    return {
        **network_cost(predictor, photos[:_FLOP_PHOTOS]),
        "milliseconds": milliseconds,
        "training_seconds": statistics.fmean(seconds) if seconds else None,
    }


def _load(run: Run, overrides: Sequence[str]) -> tuple[Any, Predictor, Split]:
    """Return a run's uncalibrated model, its predictor and its validation split."""
    model, card = load_model(run.weights, run.cfg.MODEL.DEVICE, overrides)
    card.calibration = None
    backend = TorchBackend(model, card, run.weights)
    predictor = Predictor(backend, run.cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST)
    return model, predictor, catalog_split(run.cfg.DATASETS.TEST[0])
