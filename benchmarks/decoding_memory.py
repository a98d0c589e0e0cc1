"""Compare the peak memory of decoding each kind of photo with the estimate that bounds it.

    python benchmarks/decoding_memory.py

A ratio above 1 means that `structures/decoding.py` reserves too little. It needs Linux.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image

from ordinal_rcnn.structures import decoding
from ordinal_rcnn.structures.photos import read_photo

SIZE = (4000, 3000)
INPUT_SIZE = (512, 384)
_QUICK = {"enc_params": {"preset": "ultrafast"}}
KINDS: list[tuple[str, str, dict[str, Any]]] = [
    ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
    ("PNG", "RGB", {}),
    ("PNG", "RGBA", {}),
    ("PNG", "I;16", {}),
    ("GIF", "P", {"transparency": 0}),
    ("TIFF", "RGB", {"compression": "tiff_lzw", "strip_size": 2**30}),
    ("WEBP", "RGB", {"lossless": True, "method": 0}),
    ("HEIF", "RGB", _QUICK),
    ("HEIF", "RGB", _QUICK | {"chroma": 444}),
    ("JPEG2000", "RGB", {}),
]


def kilobytes(key: str) -> int:
    """Return one of this process's memory figures."""
    status = Path("/proc/self/status").read_text(encoding="ascii")
    return int(re.findall(rf"{key}:\s+(\d+)", status)[0])


def measure(path: Path) -> None:
    """Print the bytes for each pixel that a photo takes, and their ratio to the estimate."""
    with path.open("rb") as file:
        image = Image.open(file)
        estimate = decoding.coefficient_bytes(image, file)
        image.draft("RGB", INPUT_SIZE)
        estimate += decoding.pixel_bytes(image)
    del image
    before = kilobytes("VmRSS")
    read_photo(path, lambda *_: INPUT_SIZE, measure=True)
    used = 1024 * (kilobytes("VmHWM") - before)
    print(f"{used / (SIZE[0] * SIZE[1]):5.1f} bytes a pixel, {used / estimate:.2f} of the estimate")


def main() -> None:
    """Measure each kind in a process of its own, since a peak never falls."""
    with tempfile.TemporaryDirectory() as folder:
        for format_, mode, options in KINDS:
            Image.new(mode, SIZE, 9).save(path := Path(folder, "photo"), format_, **options)
            print(f"{format_:9}{mode:5}", end="", flush=True)
            subprocess.run([sys.executable, __file__, path], check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(Path(sys.argv[1]))
    else:
        main()
