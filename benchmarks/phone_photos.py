"""Time textured 12-megapixel JPEGs against Detectron2's `DefaultPredictor` with `read_image`.

    python benchmarks/phone_photos.py model_final.pth

Every row runs the same network at the same input size, from file to result.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from inference_common import export, limit_cores, make_parser, median_seconds, print_table
from PIL import ExifTags, Image

from ordinal_rcnn import load_predictor
from ordinal_rcnn.config import parse_config
from ordinal_rcnn.inference.inputs import find_inputs

_SIZE = (4032, 3024)
_PHOTOS = 6


def write_photos(folder: Path) -> None:
    """Write photos with detail at every scale; a smooth picture would decode too quickly."""
    rng = np.random.default_rng(0)
    pixels = np.zeros((*_SIZE[::-1], 3), dtype=np.uint8)
    for cell, depth in ((200, 150), (20, 60), (3, 25), (1, 15)):
        shape = (_SIZE[1] // cell, _SIZE[0] // cell, 3)
        layer = Image.fromarray(rng.integers(0, depth, shape, dtype=np.uint8))
        pixels += np.array(layer.resize(_SIZE, Image.Resampling.BILINEAR))
    for number in range(_PHOTOS):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if number % 2 else 1  # half are held upright
        photo = Image.fromarray(np.roll(pixels, 300 * number, axis=1))
        photo.save(folder / f"{number}.jpg", quality=92, exif=exif)


def main() -> None:
    args = make_parser(__doc__, dataset=False).parse_args()
    limit_cores(args.threads)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_photos(folder)
        photos = find_inputs([folder]).photos
        paths = [photo.path for photo in photos]
        megabytes = min(Path(path).stat().st_size for path in paths) / 1e6
        models = {"torch": args.weights, "ONNX": export(args.weights, folder / "model.onnx")}

        calls: dict[str, Callable[[], object]] = {}
        for label, path in models.items():
            ours = load_predictor(path, device="cpu", threads=args.threads)
            calls[f"{label}, one at a time"] = lambda p=ours: list(map(p, paths))
            calls[f"{label}, a folder"] = lambda p=ours: list(p.stream(photos))
        cfg = parse_config(ours.card.config)
        cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE = str(args.weights), "cpu"
        cfg.MODEL.TIMM.PRETRAINED = False
        stock = DefaultPredictor(cfg)
        calls["DefaultPredictor"] = lambda: [stock(read_image(path, "BGR")) for path in paths]
        seconds = median_seconds(calls, rounds=3)

    print_table(
        [f"12 MP, {megabytes:.1f} MB, {args.threads} cores", "s a photo", "to DefaultPredictor"],
        (
            [label, f"{value / _PHOTOS:.3f}", f"{value / seconds['DefaultPredictor']:.2f}"]
            for label, value in seconds.items()
        ),
    )


if __name__ == "__main__":
    main()
