"""The duplicate search: its time and memory at scale, or what it finds among real photos.

python benchmarks/duplicate_search.py [--photos 5000 50000]
python benchmarks/duplicate_search.py --dataset car_damage
"""

import argparse
import io
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import imagehash
import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from tabulate import tabulate

from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.datasets.duplicates import Spool, find_matches, fingerprint, read_fingerprints
from ordinal_rcnn.structures.photos import read_photo

PLANTED = 100
HASH_BITS = 10


def jpeg(image: Image.Image, quality: int = 85) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def crop(image: Image.Image, share: float) -> Image.Image:
    return ImageOps.crop(image, (round(image.width * share), round(image.height * share)))


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Resized to 160x120": lambda image: image.resize((160, 120)),
    "JPEG quality 30": lambda image: jpeg(image, 30),
    "Mirrored": ImageOps.mirror,
    "Turned 90 degrees": lambda image: image.rotate(90, expand=True),
    "Turned 5 degrees": lambda image: image.rotate(5, Image.Resampling.BILINEAR),
    "Turned 15 degrees": lambda image: image.rotate(15, Image.Resampling.BILINEAR),
    "Turned 30 degrees": lambda image: image.rotate(30, Image.Resampling.BILINEAR),
    "25% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "5% cropped from each edge": lambda image: crop(image, 0.05),
    "10% cropped from each edge": lambda image: crop(image, 0.1),
}


def at_scale(count: int) -> list[object]:
    """Search `count` generated textures, of which 1% are edited copies in another split.

    They are never written as files, so the times leave out decoding the photos.
    """
    rng = np.random.default_rng(0)
    noise = sum(s * ndimage.gaussian_filter(rng.normal(size=(1024, 1024)), s) for s in (0.7, 2, 8))
    noise = (noise * 28 / noise.std()).astype(np.float32)
    edits, fingerprints, planted = list(EDITS.values())[:6], [], set()
    spool = Spool()
    while len(fingerprints) < count:
        layers = (noise[y : y + 128, x : x + 128] for x, y in rng.integers(0, 896, (3, 2)))
        image = Image.fromarray((128 + sum(layers)).clip(0, 255).astype(np.uint8))
        fingerprints.append(spool.keep(fingerprint(image)))
        if len(fingerprints) % 100 == 99:
            planted.add((len(fingerprints) - 1, len(fingerprints)))
            fingerprints.append(spool.keep(fingerprint(edits[len(planted) % len(edits)](image))))

    start, cpu_start = time.perf_counter(), time.process_time()
    matches = find_matches(fingerprints, [index % 5 == 4 for index in range(len(fingerprints))])
    times = time.perf_counter() - start, time.process_time() - cpu_start
    found = {(match.first, match.second) for match in matches if match.is_duplicate}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = round(peak / (1024**2 if sys.platform == "darwin" else 1024))
    recall = f"{len(found & planted)} of {len(planted)}"
    return [count, *(round(each, 1) for each in times), megabytes, recall, len(found - planted)]


def hashes(image: Image.Image) -> np.ndarray:
    """Return (8, 64) perceptual hashes of a photo's flips and right-angle turns."""
    small = image.convert("L").resize((32, 32), Image.Resampling.LANCZOS)
    poses = [small, *(small.transpose(way) for way in Image.Transpose)]
    return np.array([imagehash.phash(pose).hash.ravel() for pose in poses])


def joined_whole(originals: list[Image.Image]) -> int:
    """Augment each photo as Roboflow might, and count those whose copies all form one set."""
    poses = [EDITS[name] for name in ("Mirrored", "Turned 90 degrees", "Turned 5 degrees")]
    qualities = (70, 80, 90, 90, 90, 95)
    fingerprints = [
        fingerprint(jpeg(posed, quality))
        for image in originals
        for posed in (pose(image) for pose in poses)
        for quality in qualities
    ]
    sets = DisjointSet(range(len(fingerprints)))
    for match in find_matches(fingerprints, range(len(fingerprints))):
        if match.is_duplicate:
            sets.merge(match.first, match.second)
    size = len(poses) * len(qualities)
    starts = range(0, len(fingerprints), size)
    return sum(sets.subset(start) >= set(range(start, start + size)) for start in starts)


def on_dataset(name: str) -> None:
    """Add edited copies to one photo of each vehicle, and compare the search with pHash."""
    dataset = load_dataset(name)
    vehicles = {s.group: s.path for n in dataset.split_names for s in dataset.split(n).samples}
    paths = [*vehicles.values()]
    np.random.default_rng(0).shuffle(paths)
    fingerprints = read_fingerprints(paths)
    known = np.array([hashes(read_photo(path).image) for path in paths])
    originals = [read_photo(path).image.resize((480, 360)) for path in paths[:PLANTED]]

    rows = []
    for label, edit in EDITS.items():
        copies = [jpeg(edit(image)) for image in originals]
        sides = [0] * len(fingerprints) + [1] * len(copies)
        matches = find_matches([*fingerprints, *map(fingerprint, copies)], sides)
        ours = sum(m.is_duplicate and m.second - m.first == len(fingerprints) for m in matches)
        bits = [(hashes(copy) != known[i, 0]).sum(axis=1).min() for i, copy in enumerate(copies)]
        rows.append([label, ours, sum(each <= HASH_BITS for each in bits)])
    near = np.array([(known != each[0]).sum(axis=2).min(axis=1) <= HASH_BITS for each in known])
    ours = sum(match.is_duplicate for match in find_matches(fingerprints, range(len(fingerprints))))
    label = f"Pairs called copies among the {len(paths)} unedited photos"
    rows.append([label, ours, np.triu(near, 1).sum()])
    rows.append(["Joined with all 17 of their copies", joined_whole(originals), None])
    header = [f"Copies found, of {len(originals)}", "This search", f"pHash, {HASH_BITS} bits"]
    print(tabulate(rows, header, tablefmt="github"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", nargs="+", type=int, default=[5000, 50000])
    parser.add_argument("--dataset")
    args = parser.parse_args()
    if args.dataset:
        return on_dataset(args.dataset)
    # A new process for each size, so that each has its own peak memory.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = list(pool.map(at_scale, args.photos))
    header = ["Photos", "Search (s)", "CPU (s)", "Peak memory (MB)", "Copies found", "False copies"]
    print(tabulate(rows, header, tablefmt="github", intfmt=","))


if __name__ == "__main__":
    main()
