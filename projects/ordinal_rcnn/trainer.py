"""The trainer."""

import logging
import shutil
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, create_ddp_model, hooks
from detectron2.evaluation import DatasetEvaluator
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventWriter, JSONWriter, TensorboardXWriter
from torch import nn

from .config import FREE_KEYS, flatten, parse_config
from .evaluator import OrdinalCOCOEvaluator
from .inference import Predictor
from .modeling.dense_maps import dense_width
from .modeling.devices import choose_device
from .modeling.tap import can_tap
from .structures.errors import OrdinalRCNNError, first_few
from .structures.storage import PathLike, atomic_path
from .training.backbone_maps import BackboneMaps, fit_familiar
from .training.checkpoint import (
    OrdinalCheckpointer,
    card_of,
    load_weights,
    make_card,
    read_checkpoint,
)
from .training.checks import (
    check_config,
    check_data,
    check_fitted_config,
    warn_of_shared_vehicles,
    warn_of_unused_photos,
    warn_of_vanishing_boxes,
)
from .training.dataset_dicts import catalog_split, scale_of
from .training.distillation import Lessons, Teacher
from .training.feature_cache import drop_cache, use_cache
from .training.hooks import Metrics, Progress, Results, Validation
from .training.loader import TrainLoader
from .training.mapper import OrdinalDatasetMapper
from .training.recipe import fit_config
from .training.record import guard_record, training_hash, write_record
from .training.solver import SeededStep, build_optimizer
from .training.subject_fit import fit_subject
from .training.teacher import Labelling, has_teacher, untaught_photos
from .training.torch_backend import TorchBackend
from .training.tracking import tracking_hooks
from .training.validation import share_buffers, validate
from .training.warm_start import warm_start

logger = logging.getLogger(__name__)

_FREE_ON_RESUME = FREE_KEYS | {"MODEL.WEIGHTS", "MODEL.TIMM.WEIGHTS", "MODEL.TEACHER.WEIGHTS"}


class OrdinalTrainer(DefaultTrainer):
    """A `DefaultTrainer` for graded datasets, whose runs resume exactly.

    It fills in the config's derived values, refuses bad input before the first step, validates
    as it goes and writes checkpoints that describe themselves. Use it as `DefaultTrainer`::

        register_dataset("dataset.yaml", cfg)
        trainer = OrdinalTrainer(cfg)
        trainer.resume_or_load(resume=True)
        trainer.train()
    """

    def __init__(self, cfg: CfgNode) -> None:
        # DefaultTrainer's own constructor cannot wrap a model for several CPU processes.
        TrainerBase.__init__(self)
        cfg = cfg.clone()
        cfg.defrost()
        check_config(cfg)
        self._teacher = teacher = Teacher(cfg) if cfg.MODEL.TEACHER.WEIGHTS else None
        fit_config(cfg, teacher and teacher.cfg)
        cfg.MODEL.DEVICE = choose_device(cfg.MODEL.DEVICE)
        if cfg.SEED < 0:
            cfg.SEED = int(comm.all_gather(np.random.default_rng().integers(2**31))[0])
        cfg.freeze()
        self.cfg = cfg = self.auto_scale_workers(cfg, comm.get_world_size())
        check_fitted_config(cfg)
        check_data([*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST])
        warn_of_shared_vehicles(cfg)
        warn_of_unused_photos(cfg)
        warn_of_vanishing_boxes(cfg)

        seed_all_rng(cfg.SEED)
        model = self.build_model(cfg)
        if teacher:
            teacher.hand_down(model, cfg)
            width = dense_width(model.backbone, cfg.MODEL.ROI_HEADS.IN_FEATURES)
            loader: Iterable = TrainLoader(cfg, mapper=Lessons(teacher, cfg, width))
        optimizer = self.build_optimizer(cfg, model)
        devices = {} if cfg.MODEL.DEVICE.startswith("cuda") else {"device_ids": None}
        wrapped = create_ddp_model(model, broadcast_buffers=False, **devices)
        self._trainer = SeededStep(
            wrapped, loader if teacher else self.build_train_loader(cfg), optimizer, cfg
        )
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        self.checkpointer = OrdinalCheckpointer(
            model,
            cfg.OUTPUT_DIR,
            card=make_card(cfg, *scale_of(cfg)),
            data_hash=training_hash(cfg),
            trainer=weakref.proxy(self),
        )
        self.max_iter = cfg.SOLVER.MAX_ITER
        self.register_hooks(self.build_hooks())

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.TIMM.PRETRAINED &= not cfg.MODEL.WEIGHTS  # they would be overwritten
        return build_model(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return build_optimizer(cfg, model)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable:
        return TrainLoader(cfg)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Iterable:
        mapper = OrdinalDatasetMapper(cfg, is_train=False)
        return build_detection_test_loader(cfg, dataset_name, mapper=mapper)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        folder = Path(cfg.OUTPUT_DIR, "inference", dataset_name)
        return OrdinalCOCOEvaluator(dataset_name, output_dir=folder)

    def build_writers(self) -> list[EventWriter]:
        Path(self.cfg.OUTPUT_DIR).mkdir(parents=True, exist_ok=True)
        metrics = Path(self.cfg.OUTPUT_DIR, "metrics.json")
        return [JSONWriter(str(metrics)), TensorboardXWriter(self.cfg.OUTPUT_DIR)]

    def build_hooks(self) -> list[HookBase]:
        period = self.cfg.SOLVER.CHECKPOINT_PERIOD or self.max_iter + 1
        # Validation comes first, so that a run never resumes from just past one that it missed.
        built = [
            hooks.LRScheduler(),
            hooks.CallbackHook(after_step=OrdinalTrainer._fit_beside),
            Validation(self.cfg.TEST.EVAL_PERIOD, self._validate),
        ]
        cfg, keys, teacher = self.cfg, self.cfg.MODEL.TEACHER, self._teacher
        if has_teacher(cfg) and (photos := untaught_photos(cfg)):
            start = 0 if teacher else round(keys.START * self.max_iter)
            labeller = (lambda: teacher.predictor) if teacher else self._predictor
            built.append(Labelling(start, photos, keys.KEEP, labeller))
        if comm.is_main_process():
            built.append(hooks.PeriodicCheckpointer(self.checkpointer, period, max_to_keep=2))
            built += [Metrics(), Progress()]
            built += tracking_hooks(cfg)
        return built

    def resume_or_load(self, resume: bool = True) -> None:
        """Go on from the output folder's last checkpoint, or else start from MODEL.WEIGHTS."""
        if resume and self.checkpointer.has_checkpoint():
            self._resume(self.checkpointer.get_checkpoint_file())
            return
        if resume:
            logger.warning("%s has no checkpoint, so training starts anew.", self.cfg.OUTPUT_DIR)
        if self.cfg.MODEL.WEIGHTS:
            warm_start(self.checkpointer.model, self.checkpointer.card, self.cfg.MODEL.WEIGHTS)

    def _resume(self, path: str) -> None:
        checkpoint = read_checkpoint(path)
        if differences := self._differences(checkpoint, path):
            raise OrdinalRCNNError(
                f"Cannot resume from {path}: {first_few(differences, 3)}. Repeat that run's "
                f"command, or start a new run from it with `MODEL.WEIGHTS {path}`, another "
                "OUTPUT_DIR and no --resume."
            )
        load_weights(self.checkpointer.model, checkpoint["model"], path)
        self.checkpointer.card.familiar = card_of(checkpoint, path).familiar
        if "trainer" in checkpoint:
            self.load_state_dict(checkpoint["trainer"])
        self.start_iter = checkpoint["iteration"] + 1
        self.data_loader.start_iter = self.start_iter
        logger.info("Resuming from %s, after step %d.", path, self.start_iter)

    def _differences(self, checkpoint: dict[str, Any], path: PathLike) -> list[str]:
        """Say what makes a checkpoint one of another run."""
        if checkpoint.get("data_hash") != self.checkpointer.data_hash:
            return [f"the training data{' or the teacher' * bool(self._teacher)} has changed"]
        then = flatten(parse_config(card_of(checkpoint, path).config))
        now = flatten(parse_config(self.checkpointer.card.config))
        changed = [key for key in now if key not in _FREE_ON_RESUME and now[key] != then[key]]
        return [f"{key} was {then[key]} and is {now[key]}" for key in changed]

    def train(self) -> None:
        cfg = self.cfg
        if comm.is_main_process():
            guard_record(cfg.OUTPUT_DIR)
            if not self.start_iter and self.checkpointer.has_checkpoint():
                _replace_run(Path(cfg.OUTPUT_DIR))
            if self.start_iter < self.max_iter:
                write_record(cfg, self.checkpointer.data_hash)
        if not cfg.DATASETS.TEST:
            logger.warning("There is no `val` split: no scores and no model_best.pth are written.")
        logger.info(
            "Training for %d steps of %d photos on %s, at an input size of %d px, into %s",
            *(self.max_iter, cfg.SOLVER.IMS_PER_BATCH, cfg.MODEL.DEVICE),
            *(cfg.INPUT.MIN_SIZE_TEST, cfg.OUTPUT_DIR),
        )
        use_cache(self.checkpointer.model, cfg)
        TrainerBase.train(self, self.start_iter, self.max_iter)
        if comm.is_main_process() and self.start_iter < self.max_iter:
            write_record(cfg, self.checkpointer.data_hash, round(self._trainer.seconds, 1))

    def _fit_beside(self) -> None:
        """Fit what reads the backbone: the outline before a validation, and at the end the rest."""
        cfg, model, done = self.cfg, self.checkpointer.model, self.iter + 1
        is_last, period = done == self.max_iter, cfg.TEST.EVAL_PERIOD
        outlines = cfg.MODEL.SUBJECT.ENABLED and (is_last or (period and done % period == 0))
        if not (outlines or is_last) or not can_tap(model):
            return
        share_buffers(model)
        maps = BackboneMaps(cfg, model)
        samples = [sample for name in cfg.DATASETS.TRAIN for sample in catalog_split(name).samples]
        if outlines:
            logger.info("Fitting the vehicle's outline.")
            fit_subject(
                maps,
                self._teacher.outlined(samples) if self._teacher else samples,
                cfg.MODEL.SUBJECT.ZOOMS,
            )
        if is_last:
            self.checkpointer.card.familiar = fit_familiar(maps, samples)

    def _predictor(self, weights: PathLike | None = None) -> Predictor:
        share_buffers(self.checkpointer.model)
        backend = TorchBackend(self.checkpointer.model, self.checkpointer.card, weights)
        return Predictor(backend, self.cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST)

    def _validate(self, final: bool) -> Results:
        if not final:
            return self._test(self.cfg, self._predictor())
        drop_cache(self.checkpointer.model)  # so that the last scores are those of `predict`
        return self._test(self.cfg, self._predictor(Path(self.cfg.OUTPUT_DIR, "model_final.pth")))

    @classmethod
    def _test(cls, cfg: CfgNode, predictor: Predictor) -> Results:
        names = cfg.DATASETS.TEST
        if cfg.MODEL.KEYPOINT_ON:  # which only Detectron2's own loop scores
            results = cls.test(cfg, predictor.backend.model)  # type: ignore[attr-defined]
            return {names[0]: results} if len(names) == 1 else results
        return {name: validate(predictor, name, cls.build_evaluator(cfg, name)) for name in names}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "step": self._trainer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._trainer.load_state_dict(state_dict["step"])


def _replace_run(folder: Path) -> None:
    """Stop the run in `folder` from being resumed, and keep a copy of its finished model."""
    logger.warning("This run replaces the earlier one in %s.", folder)
    final, previous = folder / "model_final.pth", folder / "model_previous.pth"
    if final.is_file():
        with atomic_path(previous) as temporary:
            shutil.copyfile(final, temporary)
        logger.warning("Its final model is kept as %s.", previous)
    (folder / "last_checkpoint").unlink()
