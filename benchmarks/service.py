"""Time `serve` on loopback against the same model in this process, and watch its memory.

    python benchmarks/service.py --weights model.onnx --photos data/val

The clients run on the server's cores, and their cost counts against it. Timings are interleaved.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from tabulate import tabulate

from ordinal_rcnn import load_predictor
from ordinal_rcnn.structures.photos import is_photo

ROUTES = ("/v1/predict", "/v1/inspections")

_Request = tuple[str, bytes]
_HEADERS = {"Content-Type": "multipart/form-data; boundary=ordinal-rcnn-benchmark"}
_PART = b"--ordinal-rcnn-benchmark\r\nContent-Disposition: form-data; "


def request(route: str, photo: bytes, number: int = 0) -> _Request:
    """Return an upload of one photo, of one of 500 vehicles."""
    body = _PART + b'name="vehicle"\r\n\r\nvan%d\r\n' % (number % 500)
    body += _PART + b'name="%s"; filename="a.jpg"\r\n\r\n' % (
        b"photo" if route == "/v1/predict" else b"photos"
    )
    return route, body + photo + b"\r\n--ordinal-rcnn-benchmark--\r\n"


def send(port: int, requests: Sequence[_Request], clients: int) -> Counter[int]:
    """Send the requests from clients that each keep one connection; count the statuses."""
    waiting = iter(requests)

    def client(_: int) -> Counter[int]:
        statuses: Counter[int] = Counter()
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for route, body in waiting:
                connection.request("POST", route, body, _HEADERS)
                response = connection.getresponse()
                response.read()
                statuses[response.status] += 1
        return statuses

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(client, range(clients)), Counter())


@contextmanager
def serving(weights: Path, folder: Path, *flags: str) -> Iterator[tuple[int, psutil.Process]]:
    """Run the command with an empty SQLite store, and yield its port and its process."""
    folder.mkdir()
    grade = load_predictor(weights).card.grades[-1]
    policy = folder / "policy.yaml"
    policy.write_text(f"rules: [{{grade_at_least: {grade}, min_score: 0.5}}]", encoding="utf-8")
    command = [sys.executable, "-m", "ordinal_rcnn", "serve", "--port=0", *flags]
    command += [f"--weights={weights}", f"--policy={policy}", f"--data={folder}"]
    variables = {key: value for key, value in os.environ.items() if "ORDINAL_RCNN" not in key}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield int(process.stdout.readline().rpartition(":")[2]), psutil.Process(process.pid)
        finally:
            process.terminate()


def phone_photo(source: Path) -> bytes:
    """Enlarge a photo to 12 megapixels, with a sensor's grain so that it is as slow to decode."""
    pixels = np.array(Image.open(source).convert("RGB").resize((4032, 3024)), dtype=np.int16)
    pixels += np.random.default_rng(0).integers(-6, 7, (3024, 4032, 1), dtype=np.int16)
    buffer = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=92)
    return buffer.getvalue()


def time_routes(
    in_process: Callable[[], object],
    port: int,
    uploads: Mapping[str, Sequence[_Request]],
    clients: int,
    rounds: int,
) -> dict[str, float]:
    """Return the median seconds in this process and over each route, after a round to warm up."""
    times: dict[str, list[float]] = {name: [] for name in ("in process", *uploads)}
    for _ in range(rounds + 1):
        for name, seconds in times.items():
            start = time.perf_counter()
            if name not in uploads:
                in_process()
            elif set(statuses := send(port, uploads[name], clients)) != {200}:
                sys.exit(f"{name} answered with {dict(statuses)}.")
            seconds.append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def show(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(tabulate(rows, header, tablefmt="github", disable_numparse=True), end="\n\n", flush=True)


def measure_speed(args: argparse.Namespace, paths: Sequence[Path], folder: Path) -> None:
    predictor = load_predictor(args.weights)
    photos = [path.read_bytes() for path in islice(cycle(paths), args.count)]
    (folder / "photos").mkdir()
    for number, photo in enumerate(photos):
        (folder / f"photos/{number}.jpg").write_bytes(photo)
    large = folder / "large.jpg"
    large.write_bytes(phone_photo(paths[0]))
    with serving(args.weights, folder / "speed") as (port, _):
        uploads = {
            route: [request(route, photo, number) for number, photo in enumerate(photos)]
            for route in ROUTES
        }
        seconds = time_routes(
            lambda: predictor.predict(folder / "photos"), port, uploads, args.clients, args.rounds
        )
        in_process = seconds["in process"]
        show(
            [f"{args.count} photos, {args.clients} clients", "photos a second", "ratio"],
            [
                [name, f"{args.count / s:.1f}", f"{in_process / s:.2f}"]
                for name, s in seconds.items()
            ],
        )
        uploads = {route: [request(route, large.read_bytes())] for route in ROUTES}
        seconds = time_routes(lambda: predictor(large), port, uploads, 1, 7 * args.rounds)
        in_process = seconds["in process"]
        show(
            [f"12 MP, {large.stat().st_size / 1e6:.1f} MB, one client", "ms", "ratio"],
            [[name, f"{1000 * s:.0f}", f"{s / in_process:.2f}"] for name, s in seconds.items()],
        )


def measure_memory(args: argparse.Namespace, paths: Sequence[Path], folder: Path) -> None:
    photos = [path.read_bytes() for path in paths[: args.count]]
    rows = []
    with serving(args.memory_weights or args.weights, folder / "memory") as (port, process):
        for part in np.array_split(np.arange(args.requests), 10):
            uploads = [request(ROUTES[n % 2], photos[n // 2 % len(photos)], n // 2) for n in part]
            errors = len(uploads) - send(port, uploads, args.clients)[200]
            rows.append([part[-1] + 1, errors, process.memory_info().rss / 1e6, process.num_fds()])
    show(
        ["requests, half of them stored", "errors", "MB", "ratio to the first", "open files"],
        [
            [sent, bad, f"{mb:.0f}", f"{mb / rows[0][2]:.2f}", files]
            for sent, bad, mb, files in rows
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--weights", type=Path, required=True, help="an .onnx model")
    parser.add_argument("--photos", type=Path, required=True, help="a folder of photos")
    parser.add_argument("--count", type=int, default=64, help="photos in a round of many clients")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves out the two timings")
    parser.add_argument("--requests", type=int, default=5000, help="0 leaves out the long run")
    parser.add_argument("--memory-weights", type=Path, help="a quicker model for the long run")
    args = parser.parse_args()
    paths = sorted(filter(is_photo, args.photos.rglob("*")))
    with tempfile.TemporaryDirectory() as folder:
        if args.rounds:
            measure_speed(args, paths, Path(folder))
        if args.requests:
            measure_memory(args, paths, Path(folder))


if __name__ == "__main__":
    main()
