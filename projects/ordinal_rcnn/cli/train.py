"""`train`: train a model, or score a checkpoint."""

import argparse

from ..commands.train import Scored, train
from ..report.figure_text import format_scores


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
    results = train(
        args.config_file,
        args.dataset,
        args.opts,
        eval_only=args.eval_only,
        resume=args.resume,
        num_gpus=args.num_gpus,
        num_machines=args.num_machines,
        machine_rank=args.machine_rank,
        dist_url=args.dist_url,
    )
    print_scores(results)
    return 0


def print_scores(results: list[Scored]) -> None:
    for path, scores in results:
        print(f"\n{format_scores(scores)}\n\nWrote {path}")
