"""What a comparison trains. Making the plan refuses all that would fail in a later run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any
from urllib.parse import quote

from detectron2.config import CfgNode
from detectron2.modeling import build_model

from ...config import FREE_KEYS, flatten, parse_config
from ...datasets import load_dataset
from ...modeling.methods import METHODS, find_method
from ...structures.errors import OrdinalRCNNError, suggest
from ...structures.storage import PathLike
from ..recipe import fit_config
from ..runs import set_up

FLAT = "flat"
HEAD = "MODEL.ORDINAL_HEAD."
POOLED = "MODEL.FLAT_HEAD.POOLED"

FLAT_READS = {f"{HEAD}{key}" for key in ("DECODER", "NUM_GRADES", "WHOLE_PHOTO")}
"""The grade head's keys that also apply to the flat baseline."""

_NOT_SWEPT = {
    "SEED": "Use --seeds.",
    f"{HEAD}METHOD": "Use --methods.",
    POOLED: "The method `flat` is always scored both ways.",
    "DATASETS.TEST": "All rows are scored on one split.",
    **dict.fromkeys(FREE_KEYS, "It does not change the model."),
}


@dataclass(frozen=True)
class Arm:
    """One way to train, which each seed repeats.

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
    def folder(self) -> str:
        """The name of the folder that holds its runs."""
        values = (f"{key}={quote(value, safe='')}" for key, value in self.swept.items())
        return ",".join([self.method, *values])

    @property
    def rows(self) -> dict[str, list[str]]:
        """The names of its rows, each with the config overrides that it is scored with."""
        if self.method != FLAT:
            return {self.method + self.label: []}
        return {f"flat_pooled{self.label}": [], f"flat_stock{self.label}": [POOLED, "False"]}

    @property
    def settings(self) -> dict[str, Any]:
        """Its method and swept keys, for `comparison.json`."""
        values = flatten(self.cfg)
        return {"method": self.method} | {key: values[key] for key in self.swept}


def method_of(cfg: CfgNode) -> str:
    """Return the name under which a config's way of grading is compared."""
    return FLAT if cfg.MODEL.ROI_HEADS.NAME == "FlatROIHeads" else cfg.MODEL.ORDINAL_HEAD.METHOD


def reads(method: str, key: str) -> bool:
    """Say whether a config key can have an effect on a method."""
    if method == FLAT:
        return key in FLAT_READS or not key.startswith(HEAD)
    owner = key.removeprefix(HEAD).partition(".")[0].lower()
    if key.startswith(HEAD) and key.count(".") > 2 and owner in METHODS:
        return issubclass(find_method(method), METHODS[owner])
    return key != POOLED


def effective_values(cfg: CfgNode) -> dict[str, object]:
    """Return the values that decide what a run learns, as they read back from a file."""
    values, method = flatten(parse_config(cfg.dump())), method_of(cfg)
    return {key: values[key] for key in values if key not in FREE_KEYS and reads(method, key)}


class Planner:
    """Makes the configs of one comparison, which share a file, a dataset and overrides.

    Attributes:
        base: the config with no method and no sweep applied.
    """

    def __init__(
        self, config_file: PathLike, dataset: PathLike | None, overrides: Sequence[str]
    ) -> None:
        if "OUTPUT_DIR" in overrides[::2]:
            raise OrdinalRCNNError("Leave out OUTPUT_DIR: each run gets a folder under --output.")
        self._file, self._overrides = config_file, overrides
        self._dataset: Any = load_dataset(dataset) if dataset else None
        self.base = self._config([])
        if not self.base.DATASETS.TEST:
            raise OrdinalRCNNError(
                "The dataset has no `val` split to compare on. Make one with `ordinal-rcnn "
                "dataset split`, or name another as in `DATASETS.TEST '(\"fleet_test\",)'`."
            )

    def arms(self, methods: Iterable[str], sweeps: Mapping[str, Sequence[str]]) -> list[Arm]:
        """Return an arm for each method and each combination of the swept values that it reads."""
        methods = list(dict.fromkeys(methods)) or [method_of(self.base)]
        for method in methods:
            if method != FLAT:
                find_method(method, also_suggest=[FLAT])
        for key in sweeps:
            if key in _NOT_SWEPT:
                raise OrdinalRCNNError(f"{key} cannot be swept. {_NOT_SWEPT[key]}")
            if key not in (known := flatten(self.base)):
                raise OrdinalRCNNError(
                    f"Unknown config key {key} in --sweep. {suggest(key, known)}"
                )
            if not any(reads(method, key) for method in methods):
                raise OrdinalRCNNError(
                    f"{key} has no effect on {', '.join(methods)}. Add a method that reads it."
                )
        ends = [key.rpartition(".")[2] for key in sweeps]
        short = dict(zip(sweeps, ends if len(set(ends)) == len(ends) else sweeps, strict=True))

        arms = []
        for method in methods:
            keys = [key for key in sweeps if reads(method, key)]
            for values in product(*(dict.fromkeys(sweeps[key]) for key in keys)):
                swept = dict(zip(keys, values, strict=True))
                label = "".join(f",{short[key]}={value}" for key, value in swept.items())
                arms.append(Arm(method, swept, label, self._arm_config(method, swept)))
        return arms

    def _arm_config(self, method: str, swept: Mapping[str, str]) -> CfgNode:
        if method == FLAT:
            choice = ["MODEL.ROI_HEADS.NAME", "FlatROIHeads", POOLED, "True"]
        else:
            choice = [f"{HEAD}METHOD", method]
            if method_of(self.base) == FLAT:
                choice += ["MODEL.ROI_HEADS.NAME", "OrdinalROIHeads"]
        cfg = self._config([*choice, *(word for pair in swept.items() for word in pair)])

        trial = cfg.clone()  # building the network is what checks the values that shape it
        trial.MODEL.DEVICE, trial.MODEL.TIMM.PRETRAINED = "cpu", False
        build_model(trial)
        return cfg

    def _config(self, extra: Sequence[str]) -> CfgNode:
        cfg = set_up(self._file, self._dataset, [*self._overrides, *extra])
        fit_config(cfg)
        cfg.SEED = max(cfg.SEED, 0)
        return cfg


def choose_baseline(arms: Sequence[Arm], name: str | None) -> str:
    """Return the row of that name; by default pooled flat, or else softmax, or else the first."""
    rows = [row for arm in arms for row in arm.rows]
    if name is None:
        preferred = [arm for method in (FLAT, "softmax") for arm in arms if arm.method == method]
        return next(iter((preferred or arms)[0].rows))
    name = "flat_pooled" if name == FLAT else name
    if name not in rows:
        raise OrdinalRCNNError(f"--baseline is {name!r}, which is no row. {suggest(name, rows)}")
    return name
