"""`train`: train a model, or score a checkpoint."""

import argparse
from pathlib import Path

from ..core.storage import read_json
from ..evaluation import format_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-file", required=True, metavar="FILE", help="a file, or a shipped config's name"
    )
    parser.add_argument("--dataset", help="a dataset spec file, or a built-in name")
    parser.add_argument(
        "--eval-only",
        action="store_true",
        help="score MODEL.WEIGHTS, or else OUTPUT_DIR/model_final.pth, and do not train",
    )
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    parser.add_argument("--num-gpus", type=int, default=1, help="GPUs on each machine")
    parser.add_argument("--num-machines", type=int, default=1)
    parser.add_argument("--machine-rank", type=int, default=0, help="this machine's number")
    parser.add_argument("--dist-url", default="auto", help="where the machines meet")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")


def run(args: argparse.Namespace) -> int:
    from ..config import load_config
    from ..engine.runs import launch
    from ..modeling.devices import choose_device

    launch(
        _run_in_process,
        args,
        device=choose_device(load_config(args.config_file, args.opts).MODEL.DEVICE),
        num_gpus=args.num_gpus,
        num_machines=args.num_machines,
        machine_rank=args.machine_rank,
        dist_url=args.dist_url,
    )
    return 0


def _run_in_process(args: argparse.Namespace) -> None:
    from detectron2.utils import comm

    from ..engine import runs

    cfg = runs.set_up(args.config_file, args.dataset, args.opts)
    if args.eval_only:
        runs.score_checkpoint(cfg, args.opts)
    else:
        runs.train(cfg, args.resume)
    if comm.is_main_process():
        for name in cfg.DATASETS.TEST:
            path = Path(cfg.OUTPUT_DIR, "inference", name, "scores.json")
            print(f"\n{format_scores(read_json(path))}\n\nWrote {path}")
