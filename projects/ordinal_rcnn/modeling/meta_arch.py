"""A `GeneralizedRCNN` that learns from boxes and from grades of whole photos together."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import cat
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.structures import ImageList, Instances
from torch import Tensor
from torch.nn import functional as F

from ..roi_heads import OrdinalROIHeads, grade_targets
from ..structures.grades import Decoder, decode
from .agreement import grade_boxes, grade_classes, worst_row
from .dense_maps import dense_maps, dense_width
from .map_crops import crop_maps
from .photo_head import PhotoHead
from .simple_pyramid import SimplePyramid
from .subject_head import SubjectHead, only_subject
from .tap import tapped, tapped_width

Record = dict[str, Any]

_BOX_WEIGHT = 0.5
"""What a photo's boxes weigh together in the photo head's loss, against the photo's own level."""


@META_ARCH_REGISTRY.register()
class OrdinalRCNN(GeneralizedRCNN):
    """Adds a photo head, and keeps photos whose dirt has no box away from the detector.

    A training record may hold `boxed`, which is False if its `instances` are not all there is to
    find; `levels`, a (rows, K + 1) target that is zero where unknown; and `weight`, for the photo
    head's loss. From a teacher it may hold `teacher_map` and `teacher_evidence`, which are what the
    model's own map and its photo head's evidence should be.

    At inference an output also holds `overall`, the (K + 1,) probabilities of the
    photo's levels. With a subject head it holds `subject`, the (H, W) probabilities of the pixels
    of the network's input; `overall` is then the subject's, beside `overall_with_outside`.

    Args:
        photo_head: the head, if the labels give photos a level.
        subject_head: likewise, if they outline the vehicle.
        whole_photo: there is no detector. Each class gets one detection, the whole photo.
        dense_features: the levels that the photo head reads, unless the backbone is a ViT.
        map_crop: the least share of each side that a training crop of a ViT's map keeps.
        loss_weight: a factor on the photo head's loss.
        box_share: the photo head's share in a box's grade, beside the grade head.
        test_score_thresh: the least score of a detection, once its photo has had its say.
        map_weight: a factor on the loss against a teacher's map.
    """

    @configurable
    def __init__(
        self,
        *,
        photo_head: PhotoHead | None,
        subject_head: SubjectHead | None = None,
        whole_photo: bool,
        dense_features: list[str],
        map_crop: float,
        loss_weight: float,
        box_share: float,
        test_score_thresh: float,
        map_weight: float,
        decoder: Decoder,
        **kwargs: Any,
    ) -> None:
        if whole_photo:
            kwargs |= {"proposal_generator": None, "roi_heads": None}
        super().__init__(**kwargs)
        self.photo_head, self.whole_photo, self.decoder = photo_head, whole_photo, decoder
        self.dense_features, self.map_crop, self.map_weight = dense_features, map_crop, map_weight
        self.loss_weight, self.subject_head = loss_weight, subject_head
        self.test_score_thresh = test_score_thresh
        self.box_share = box_share if isinstance(self.roi_heads, OrdinalROIHeads) else 0.0
        if whole_photo and isinstance(self.backbone, SimplePyramid):
            self.backbone.stages.requires_grad_(False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        arguments, head = super().from_config(cfg), cfg.MODEL.PHOTO_HEAD
        backbone, names = arguments["backbone"], cfg.MODEL.ROI_HEADS.IN_FEATURES
        outlines = cfg.MODEL.SUBJECT.ENABLED > 0
        return arguments | {
            "subject_head": SubjectHead(tapped_width(backbone)) if outlines else None,
            "photo_head": PhotoHead(cfg, dense_width(backbone, names))
            if head.ENABLED > 0
            else None,
            "whole_photo": cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO,
            "dense_features": names,
            "map_crop": cfg.INPUT.MAP_CROP,
            "loss_weight": head.LOSS_WEIGHT,
            "box_share": head.BOX_SHARE,
            "test_score_thresh": cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            "map_weight": cfg.MODEL.TEACHER.MAP_WEIGHT,
            "decoder": cfg.MODEL.ORDINAL_HEAD.DECODER,
        }

    def forward(self, batched_inputs: list[Record]) -> Any:
        if not self.training:
            return self.inference(batched_inputs)
        targets = [x["instances"].to(self.device) for x in batched_inputs]
        maps, features = dense_maps(self, batched_inputs, self.dense_features)
        losses = {}
        with torch.autocast(self.device.type, enabled=False):
            if self.photo_head:
                losses["loss_photo"] = self._photo_loss(self.photo_head, maps, batched_inputs)
            if "teacher_map" in batched_inputs[0]:
                losses |= self._teacher_losses(torch.stack(maps).float(), batched_inputs)
        if self.whole_photo:
            return losses

        # With no boxed photo the detector still runs, for a zero that reaches every parameter.
        boxed = [row for row, x in enumerate(batched_inputs) if x.get("boxed", True)]
        rows = boxed or [0]
        maps, targets = [maps[row] for row in rows], [targets[row] for row in rows]
        if features:
            features = {name: level[rows] for name, level in features.items()}
        else:
            if self.map_crop < 1:
                maps, targets = crop_maps(maps, targets, self.map_crop)
            features = self._pyramid(maps)
        images = self._sizes_only([x.image_size for x in targets])
        proposals, first = self.proposal_generator(images, features, targets)
        _, second = self.roi_heads(images, features, proposals, targets)
        return losses | {name: loss * bool(boxed) for name, loss in (second | first).items()}

    def inference(
        self,
        batched_inputs: list[Record],
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ) -> Any:
        outputs = self.findings(batched_inputs, detected_instances)
        instances = [output["instances"] for output in outputs]
        if not do_postprocess:
            return instances
        resized = self._postprocess(instances, batched_inputs, [x.image_size for x in instances])
        return [output | own for output, own in zip(outputs, resized, strict=True)]

    def findings(self, inputs: list[Record], given: list[Instances] | None = None) -> list[Record]:
        """Return each image's `instances`, in its own pixels, and what else is known of it."""
        if self.subject_head is None or given:
            return self._findings(inputs, *dense_maps(self, inputs, self.dense_features), given)
        return [self._on_subject(self.subject_head, record) for record in inputs]

    def _on_subject(self, head: SubjectHead, record: Record) -> Record:
        twin, seen = tapped(self)
        maps, features = dense_maps(twin, [record], self.dense_features)
        (output,) = self._findings([record], maps, features, None)
        with torch.autocast(self.device.type, enabled=False):
            subject = output["subject"] = head(seen[-1], record["image"].shape[-2:])
            if self.photo_head:
                dense = only_subject(maps[0], self.photo_head(maps[0]), subject)
                levels = self.photo_head.probs(self.photo_head.of_photo(self.photo_head(dense)))
                output["overall_with_outside"] = output["overall"]
                output["overall"] = worst_row(levels)
        return output

    def _findings(
        self,
        inputs: list[Record],
        maps: list[Tensor],
        features: dict[str, Tensor],
        given: list[Instances] | None,
    ) -> list[Record]:
        images = self._sizes_only([x["image"].shape[-2:] for x in inputs])
        found: list[Any] = [x.to(self.device) for x in given] if given else [None] * len(inputs)
        if not self.whole_photo:
            features = features or self._pyramid(maps)
            if given:
                found = self.roi_heads.forward_with_given_boxes(features, found)
            else:
                proposals, _ = self.proposal_generator(images, features, None)
                found, _ = self.roi_heads(images, features, proposals, None)
        if self.photo_head is None:
            return [{"instances": instances} for instances in found]
        photos = zip(maps, found, images.image_sizes, strict=True)
        with torch.autocast(self.device.type, enabled=False):
            return [self._grade(self.photo_head, *photo) for photo in photos]

    def _pyramid(self, maps: list[Tensor]) -> dict[str, Tensor]:
        if len(maps) == 1:
            return self.backbone.levels(maps[0][None])
        rows, columns = (max(x.shape[axis] for x in maps) for axis in (1, 2))
        padded = [F.pad(x, (0, columns - x.shape[2], 0, rows - x.shape[1])) for x in maps]
        return self.backbone.levels(torch.stack(padded))

    def _sizes_only(self, sizes: list[Any]) -> ImageList:
        """The heads take the images, and read nothing but their sizes."""
        if torch.jit.is_tracing():
            sizes = [torch.stack(list(size)) for size in sizes]
        return ImageList(self.pixel_mean, sizes)

    def _photo_loss(self, head: PhotoHead, maps: list[Tensor], inputs: list[Record]) -> Tensor:
        areas, targets, weights = [], [], []
        count = head.method.num_grades
        for dense, record in zip(maps, inputs, strict=True):
            evidence, weight = head(dense), record.get("weight", 1.0)
            areas.append(head.of_photo(evidence))
            targets.append(record["levels"].to(self.device))
            weights += [weight] * head.rows
            if len(boxes := record["instances"].to(self.device)):
                areas.append(head.of_boxes(evidence, boxes.gt_boxes.tensor))
                targets.append(F.pad(grade_targets(boxes, count - 1), (1, 0)))
                weights += [_BOX_WEIGHT * weight / len(boxes)] * len(boxes)
        return self.loss_weight * head.loss(areas, cat(targets), evidence.new_tensor(weights))

    def _teacher_losses(self, maps: Tensor, inputs: list[Record]) -> dict[str, Tensor]:
        """Each is the share of the teacher's variance that the student misses."""

        def missed(own: Tensor, key: str) -> Tensor:
            wanted = torch.stack([x[key] for x in inputs]).to(own)
            return F.mse_loss(own, wanted) / (wanted.var((0, 2, 3)).mean() + 1e-8)

        losses = {"loss_map": self.map_weight * missed(maps, "teacher_map")}
        if self.photo_head and "teacher_evidence" in inputs[0]:
            own = self.photo_head.evidence(maps)
            losses["loss_evidence"] = self.map_weight * missed(own, "teacher_evidence")
        return losses

    def _grade(self, head: PhotoHead, dense: Tensor, found: Any, size: Any) -> Record:
        if self.whole_photo:
            found, levels = grade_classes(head, dense, size, found)
        else:
            found, levels = grade_boxes(head, dense, found, self.box_share)
        found.pred_grades = decode(found.pred_grade_probs, self.decoder)
        if found.has("scores"):
            found = found[(found.scores > self.test_score_thresh).nonzero()[:, 0]]
        return {"instances": found, "overall": levels}
