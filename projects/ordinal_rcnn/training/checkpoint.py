"""Checkpoints that describe themselves, are written atomically and load strictly."""

import io
import pickle
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from ..config import FREE_KEYS, flatten, override, parse_config
from ..inference.backends import check_weights
from ..modeling.devices import choose_device
from ..structures.card import CARD_KEY, ModelCard
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.migrate import upgrade_weights
from ..structures.storage import PathLike, atomic_path, reason_of, write_text
from .dataset_dicts import class_and_grade_names
from .recipe import preprocessing_of

# A resumed run takes its weights from the checkpoint, and knows its teacher by a hash.
_FREE_ON_RESUME = FREE_KEYS | {"MODEL.WEIGHTS", "MODEL.TIMM.WEIGHTS", "MODEL.TEACHER.WEIGHTS"}


def make_card(cfg: CfgNode, classes: list[str], grades: list[str]) -> ModelCard:
    """Return the model card for a config whose derived values are filled in."""
    head = cfg.MODEL.ORDINAL_HEAD
    return ModelCard(
        classes=classes,
        grades=grades,
        method=method_name(cfg),
        decoder=head.DECODER,
        preprocessing=preprocessing_of(cfg),
        whole_photo=head.WHOLE_PHOTO,
        grades_photos=cfg.MODEL.PHOTO_HEAD.ENABLED > 0,
        outlines_subject=cfg.MODEL.SUBJECT.ENABLED > 0,
        ungraded_classes=_ungraded_classes(cfg, classes),
        config=cfg.dump(),
    )


def method_name(cfg: CfgNode) -> str:
    """Return a config's ordinal method, or "flat" if it has a class for each class and grade."""
    return "flat" if cfg.MODEL.ROI_HEADS.NAME == "FlatROIHeads" else cfg.MODEL.ORDINAL_HEAD.METHOD


def _ungraded_classes(cfg: CfgNode, classes: list[str]) -> list[str]:
    """Return the classes that had no graded box, so that any grade of theirs would be a guess."""
    head = cfg.MODEL.ORDINAL_HEAD
    if head.WHOLE_PHOTO:
        return []
    return [name for name, row in zip(classes, head.GRADE_COUNTS, strict=False) if not any(row)]


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """Read a `.pth` file without running any code that it holds."""
    if not Path(path).is_file():
        raise OrdinalRCNNError(f"There is no checkpoint {path}. Check the path.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, IndexError, KeyError):
        checkpoint = None
    if not isinstance(checkpoint, dict):
        raise OrdinalRCNNError(
            f"{path} is not a checkpoint, or is cut short. Use a .pth file that training wrote."
        )
    return checkpoint


def write_checkpoint(path: PathLike, checkpoint: dict[str, Any]) -> None:
    """Write a `.pth` file atomically."""
    content = io.BytesIO()  # torch's own writer would hide why a write failed
    torch.save(checkpoint, content)
    try:
        with atomic_path(path) as temporary:
            temporary.write_bytes(content.getbuffer())
    except OSError as error:
        raise OrdinalRCNNError(
            f"Cannot write {path}: {reason_of(error)}. Earlier checkpoints are intact. Free some "
            "space or fix the folder, and repeat the command; a training continues with --resume."
        ) from None


def card_of(checkpoint: dict[str, Any], path: PathLike) -> ModelCard:
    """Return the card of a checkpoint that was read from `path`."""
    if CARD_KEY not in checkpoint:
        raise OrdinalRCNNError(
            f"{path} has no model card, so its classes and grades are unknown. Use a checkpoint "
            "from `ordinal-rcnn train` or OrdinalTrainer; this one can only start a training."
        )
    return ModelCard.parse(checkpoint[CARD_KEY], path)


def load_weights(model: nn.Module, weights: dict[str, torch.Tensor], path: PathLike) -> None:
    """Load a state dict strictly. Detectron2's checkpointer only warns of missing keys."""
    own = model.state_dict()
    mismatched = sorted(own.keys() ^ weights.keys())
    mismatched += [key for key in own if key in weights and own[key].shape != weights[key].shape]
    if mismatched:
        raise OrdinalRCNNError(
            f"{path} does not fit the network, at {first_few(mismatched, 3)}. Leave the MODEL keys "
            "that shape the network as they were in training."
        )
    check_weights(path, ((name, values.float().numpy()) for name, values in weights.items()))
    model.load_state_dict(weights)


def load_model(
    path: PathLike, device: str = "auto", overrides: Sequence[object] = ()
) -> tuple[nn.Module, ModelCard]:
    """Build a checkpoint's model, in eval mode, from that file alone.

    Args:
        path: the checkpoint.
        device: a torch device, or "auto".
        overrides: config KEY, VALUE items, such as another decoder or input size.
    """
    checkpoint = read_checkpoint(path)
    card = card_of(checkpoint, path)
    cfg = parse_config(card.config)
    weights = upgrade_weights(checkpoint["model"], cfg)
    if overrides:
        override(cfg, overrides)
        changed = make_card(cfg, card.classes, card.grades)
        card = changed.model_copy(
            update={"calibration": card.calibration, "familiar": card.familiar}
        )
    cfg.MODEL.DEVICE = choose_device(device)
    cfg.MODEL.TIMM.PRETRAINED = False
    model = build_model(cfg)
    load_weights(model, weights, path)
    return model.eval(), card


def require_scale(card: ModelCard, path: PathLike, cfg: CfgNode, fix: str) -> None:
    """Refuse a model whose classes or grades are not those of a config's datasets, in order."""
    classes, grades = class_and_grade_names(cfg)
    if (classes, grades) != (card.classes, card.grades):
        raise OrdinalRCNNError(
            f"{path} has classes {card.classes} and grades {card.grades}, but the dataset has "
            f"{classes} and {grades}. {fix}"
        )


def replace_card(source: PathLike, destination: PathLike, card: ModelCard) -> None:
    """Write the weights of one checkpoint with another card."""
    weights = read_checkpoint(source)["model"]
    write_checkpoint(destination, {"model": weights, CARD_KEY: card.model_dump_json()})


def run_differences(
    checkpoint: dict[str, Any],
    path: PathLike,
    cfg: CfgNode,
    data_hash: str,
    ignored: Container[str],
) -> list[str]:
    """Describe how a checkpoint's run differs from one with this config and `training_hash`.

    Args:
        ignored: config keys that may differ.
    """
    if checkpoint.get("data_hash") != data_hash:
        if cfg.MODEL.TEACHER.WEIGHTS:
            return ["the training data or the teacher has changed"]
        return ["the training data has changed"]
    # Both go through YAML, which turns tuples into lists.
    old = flatten(parse_config(card_of(checkpoint, path).config))
    new = flatten(parse_config(cfg.dump()))
    changed = [key for key in new if key not in ignored and new[key] != old[key]]
    return [f"{key} was {old[key]} and is {new[key]}" for key in changed]


class OrdinalCheckpointer(DetectionCheckpointer):
    """Saves atomically, with the model's card and the hash of its training data."""

    def __init__(
        self, model: nn.Module, save_dir: str, *, card: ModelCard, data_hash: str, **states: Any
    ) -> None:
        super().__init__(model, save_dir, **states)
        self.card, self.data_hash = card, data_hash

    def save(self, name: str, **kwargs: Any) -> None:
        """Save a checkpoint and make it the one that `--resume` starts from."""
        if not self.save_to_disk:
            return
        if name != "model_final":  # nothing is left to resume, and the optimizer triples the size
            kwargs |= {key: value.state_dict() for key, value in self.checkpointables.items()}
        self.save_weights(name, **kwargs)
        write_text(Path(self.save_dir, "last_checkpoint"), f"{name}.pth")

    def save_weights(self, name: str, **extra: Any) -> None:
        """Save the weights, the card and `extra`, without changing where `--resume` starts."""
        checkpoint = {
            "model": self.model.state_dict(),
            CARD_KEY: self.card.model_dump_json(),
            "data_hash": self.data_hash,
        }
        write_checkpoint(Path(self.save_dir, f"{name}.pth"), checkpoint | extra)

    def differences(self, checkpoint: dict[str, Any], path: PathLike) -> list[str]:
        """Describe what keeps this run from resuming a checkpoint that was read from `path`."""
        cfg = parse_config(self.card.config)
        return run_differences(checkpoint, path, cfg, self.data_hash, _FREE_ON_RESUME)
