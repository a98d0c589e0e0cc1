"""The time and the peak memory of `label` on a new pile, and again with its features cached.

    python benchmarks/labelling_speed.py datasets/car_dirt/train --photos 100 500

Each run is a process of its own, start-up included. The encoder must have been downloaded.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

# The command line, with an empty cache of its own.
PROGRAM = """
import sys
from ordinal_rcnn.cli import main
from ordinal_rcnn.training import siglip
siglip.CACHE_FOLDER = sys.argv[1]
sys.exit(main(sys.argv[2:]))
"""


def run(folder: Path) -> tuple[float, float]:
    """Return the seconds and the peak resident megabytes of one run."""
    words = ["label", "--input", folder / "photos", "--output", folder / "output"]
    words += ["--grades", "light", "moderate", "heavy"]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", PROGRAM, folder / "cache", *words], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, "`label` failed"
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="of JPEG photos")
    parser.add_argument("--photos", type=int, nargs="+", default=[100, 500])
    args = parser.parse_args()
    paths, rows = sorted(args.folder.glob("*.jpg")), []
    for count in args.photos:
        with tempfile.TemporaryDirectory() as name:
            (photos := Path(name, "photos")).mkdir()
            for path in paths[:count]:
                (photos / path.name).symlink_to(path.resolve())
            rows.append([len(paths[:count]), *run(Path(name)), *run(Path(name))])
    print(tabulate(rows, ["Photos", "Seconds", "MB", "Again, seconds", "MB"], "github", ".0f"))


if __name__ == "__main__":
    main()
