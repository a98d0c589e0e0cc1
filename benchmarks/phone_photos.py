"""Time textured 12-megapixel JPEGs against Detectron2's `DefaultPredictor` with `read_image`.

    python benchmarks/phone_photos.py model_final.pth

Every row runs the same network at the same input size, from file to result.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from inference_common import export, limit_cores, make_parser, median_seconds, print_table
from PIL import ExifTags, Image, ImageChops

from ordinal_rcnn import load_predictor
from ordinal_rcnn.config import parse_config
from ordinal_rcnn.inference.inputs import find_inputs
from ordinal_rcnn.structures.photos import read_photo

SIZE = (4032, 3024)
_PHOTOS = 6


def write_photos(
    folder: Path, scenes: Sequence[Path] = (), restart_markers: bool = False
) -> list[Path]:
    """Write photos of about 3 MB. They have grain, since a smooth one would decode too quickly.

    Args:
        scenes: small photos to enlarge. Without any, the photos show only noise.
        restart_markers: one after each row of blocks, as some cameras write them.
    """
    rng = np.random.default_rng(0)

    def noise(cell: int, depth: int) -> np.ndarray:
        pixels = rng.integers(0, depth, (SIZE[1] // cell, SIZE[0] // cell, 3), dtype=np.uint8)
        return np.array(Image.fromarray(pixels).resize(SIZE, Image.Resampling.BILINEAR))

    grain = Image.fromarray(noise(3, 25) + noise(1, 15))
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number}.jpg" for number in range(_PHOTOS)]
    for number, path in enumerate(paths):
        if scenes:
            scene = read_photo(scenes[number % len(scenes)]).image
        else:
            scene = Image.fromarray(20 + noise(200, 150) + noise(20, 60))
        exif = Image.Exif()
        if number % 2:  # half are held upright
            scene, exif[ExifTags.Base.Orientation] = scene.transpose(Image.Transpose.ROTATE_90), 6
        photo = ImageChops.add(scene.resize(SIZE, Image.Resampling.BILINEAR), grain, offset=-20)
        photo.save(path, quality=92, exif=exif, restart_marker_rows=int(restart_markers))
    return paths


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
