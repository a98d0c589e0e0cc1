#!/usr/bin/env python
"""Open the depot's pages on the demo's cars, training first if need be. Flags go to `serve`."""

import sys
from collections.abc import Sequence

from demo import OUTPUT, run_demo

from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.serve import open_store

WEIGHTS = OUTPUT / "model.onnx"


def serve_demo(flags: Sequence[str]) -> int:
    if not WEIGHTS.exists() and (code := run_demo()):
        return code
    tonight = OUTPUT / "tonight"
    depot = f"--data {OUTPUT}/depot"
    cars = f"--dataset {OUTPUT}/data/dataset.yaml --split val"
    with open_store(OUTPUT / "depot", None):
        pass  # `depot load` takes only a store that exists
    for words in (
        f"predict --weights {WEIGHTS} {cars} --output {tonight}".split(),
        f"depot load --predictions {tonight} {depot}".split(),
        [*f"serve --weights {WEIGHTS} {depot} --open".split(), *flags],
    ):
        print(f"\n$ ordinal-rcnn {' '.join(words)}", flush=True)
        if code := main(words):
            return code
    return 0


if __name__ == "__main__":
    sys.exit(serve_demo(sys.argv[1:]))
