"""A trained model as the teacher of another, usually a much smaller one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor, nn

from ..config import parse_config
from ..inference import Predictor
from ..modeling.dense_maps import dense_maps, dense_width
from ..structures.errors import OrdinalRCNNError
from ..structures.records import Sample
from .checkpoint import load_model, require_scale
from .feature_cache import use_cache
from .mapper import OrdinalDatasetMapper
from .student_crops import StudentCrop
from .subject_fit import MOST_PHOTOS
from .torch_backend import TorchBackend
from .validation import predict_share

logger = logging.getLogger(__name__)

_INHERITED = ("backbone.stages.", "proposal_generator.", "roi_heads.", "photo_head.")


class Teacher:
    """The model in MODEL.TEACHER.WEIGHTS.

    Attributes:
        cfg: the config that it was trained with.
        predictor: gives its results, uncalibrated.
    """

    def __init__(self, student: CfgNode) -> None:
        path = student.MODEL.TEACHER.WEIGHTS
        if path.endswith(".onnx"):
            raise OrdinalRCNNError(
                f"{path} hides its features from a student. Give the .pth it was exported from."
            )
        model, card = load_model(path, student.MODEL.DEVICE)
        require_scale(card, path, student, "Give one with the teacher's classes and grades.")
        card.calibration = None
        self.model: Any = model
        self.predictor = Predictor(TorchBackend(model, card, path))
        self.cfg = parse_config(card.config)
        self.cfg.DATALOADER = student.DATALOADER.clone()
        use_cache(model, self.cfg)

    def hand_down(self, student: nn.Module, cfg: CfgNode) -> None:
        """Start a student with those of the teacher's heads that have the same shapes."""
        own, theirs = student.state_dict(), self.model.state_dict()
        same_method = cfg.MODEL.ORDINAL_HEAD.METHOD == self.cfg.MODEL.ORDINAL_HEAD.METHOD

        def shapes(weights: dict[str, Tensor], part: str) -> dict[str, Any]:
            return {key: x.shape for key, x in weights.items() if key.startswith(part)}

        # Each part reads what the one before it gives.
        pyramid, proposals, regions, photo = (
            shapes(own, part) == shapes(theirs, part) for part in _INHERITED
        )
        fits = (
            pyramid,
            pyramid and proposals,
            pyramid and regions and same_method,
            photo and same_method,
        )
        parts = tuple(part for part, fit in zip(_INHERITED, fits, strict=True) if fit)
        student.load_state_dict({k: x for k, x in theirs.items() if k.startswith(parts)}, False)
        logger.info("Taken from the teacher: %s.", ", ".join(x[:-1] for x in parts) or "no layer")

    def outlined(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return photos with the teacher's outline on some that have none."""
        if not self.predictor.card.outlines_subject:
            return list(samples)
        rows = np.random.default_rng(0).permutation(len(samples))[:MOST_PHOTOS]
        bare = [samples[row] for row in rows if not samples[row].subject]
        shares = comm.all_gather(list(predict_share(self.predictor, bare)))
        found = {bare[row].path: photo.outline for share in shares for row, photo in share}
        return [replace(x, subject=x.subject or found.get(x.path)) for x in samples]


class Lessons:
    """The student's mapper. The teacher sees a photo as in its own training, which finds its
    features in the cache, and the student sees a window of that."""

    def __init__(self, teacher: Teacher, cfg: CfgNode, width: int) -> None:
        seen = teacher.cfg.clone()
        seen.INPUT.FORMAT, seen.MODEL.MASK_ON = cfg.INPUT.FORMAT, cfg.MODEL.MASK_ON
        seen.MODEL.PHOTO_HEAD.ENABLED = cfg.MODEL.PHOTO_HEAD.ENABLED
        self._mapper = OrdinalDatasetMapper(seen, is_train=True)
        sizes = cfg.INPUT.MIN_SIZE_TEST, seen.INPUT.MIN_SIZE_TEST
        self._crop = StudentCrop(cfg, sizes[0] / sizes[1] if all(sizes) else 1)
        self._model, self._levels = teacher.model, seen.MODEL.ROI_HEADS.IN_FEATURES
        self._swaps = cfg.INPUT.FORMAT != teacher.cfg.INPUT.FORMAT
        # A random projection keeps the distances between the places of a map of another width.
        own = dense_width(teacher.model.backbone, self._levels)
        mix = torch.randn(width, own, generator=torch.Generator().manual_seed(0)) / own**0.5
        self._projection = None if own == width else mix

    @torch.no_grad()
    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        record = self._mapper(record)
        image = record["image"].flip(0) if self._swaps else record["image"]
        (dense,), _ = dense_maps(self._model, [{"image": image}], self._levels)
        record, dense = self._crop(record, dense)
        if "levels" in record and (head := getattr(self._model, "photo_head", None)):
            evidence = head(dense)
            record["teacher_evidence"] = evidence.cpu()
            # The label is of the whole photo, and the teacher's answer is of this window.
            levels = record["levels"] + head.probs(head.of_photo(evidence)).cpu()
            record["levels"] = levels / levels.sum(1, keepdim=True)
        dense = dense.cpu()
        if self._projection is not None:
            dense = torch.einsum("dc,chw->dhw", self._projection, dense)
        return record | {"teacher_map": dense}
