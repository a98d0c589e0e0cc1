"""Peak memory and time of `predict` at 2,000 and 20,000 photos. Linux only.

    python benchmarks/long_run.py model_final.pth

Give it a model from ordinal_rcnn_instant.yaml. It is quick, and a small network does not hide
memory that grows with the number of photos.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from inference_common import export, limit_cores, make_parser, print_table
from PIL import Image

# getrusage() would count this process's own peak in its child's.
_PREDICT = """
import pathlib, sys
from ordinal_rcnn.cli import main
code = main(sys.argv[1:])
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
sys.exit(code)
"""


def main() -> None:
    parser = make_parser(__doc__, dataset=False)
    parser.add_argument("--photos", type=int, nargs="+", default=[2_000, 20_000])
    args = parser.parse_args()
    limit_cores(args.threads)

    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = export(args.weights, folder / "model.onnx", ["INPUT.MIN_SIZE_TEST", 32])
        pixels = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / "photo.jpg")
        photo = (folder / "photo.jpg").read_bytes()
        for count in args.photos:
            photos = folder / f"photos-{count}"
            for number in range(count):
                path = photos / f"vehicle-{number // 8:05}" / f"IMG_{number:06}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(photo)
            command = [sys.executable, "-c", _PREDICT, "predict", "--weights", model]
            command += ["--input", photos, "--output", folder / "output"]
            start = time.perf_counter()
            done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
            seconds = time.perf_counter() - start
            written = (folder / "output" / "predictions.json").stat().st_size
            results.append((count, written / 1e6, int(done.stdout.split()[-1]) / 1e3, seconds))

    rows = [
        [
            *(f"{count:,}", f"{written:.0f}", f"{peak:.0f}", f"{peak / results[0][2]:.2f}"),
            *(f"{seconds:.1f}", f"{1000 * seconds / count:.2f}"),
        ]
        for count, written, peak, seconds in results
    ]
    print_table(["photos", "MB written", "peak MB", "ratio to the first", "s", "ms a photo"], rows)


if __name__ == "__main__":
    main()
