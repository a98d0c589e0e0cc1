"""Put `serve` under strain on loopback, and report its memory, bytes and status codes.

    python benchmarks/service_strain.py --weights model.onnx --photo car.jpg

Each part starts a service of its own. It needs Linux, which records a process's peak memory. The
part `postgresql` starts a database server of its own too, with the `initdb` on the PATH.
"""

import argparse
import io
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import httpx
import psutil
from PIL import Image, PngImagePlugin
from service import request, serving, show

REFRESHES_AN_HOUR = 240
GIVE_UP_SECONDS = 15


@contextmanager
def connected(
    args: argparse.Namespace, *flags: str
) -> Iterator[tuple[httpx.Client, psutil.Process, Path]]:
    """Start a service, and yield a client of it, its process and its data folder."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        with (
            serving(args.weights, data, f"--threads={args.threads}", *flags) as (port, process),
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=900) as http,
        ):
            yield http, process, data


def inspect(http: httpx.Client, vehicle: str, *photos: bytes, **options: float) -> httpx.Response:
    files = [("photos", ("a.jpg", photo)) for photo in photos]
    return http.post("/v1/inspections", data={"vehicle": vehicle}, files=files, **options)


def flat_photo(mode: str, size: tuple[int, int], kind: str, **options: object) -> bytes:
    """Return a photo of one colour: a small file that takes much memory to decode."""
    Image.new(mode, size, "grey").save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def large_uploads(photo: bytes) -> Iterator[tuple[str, list[bytes], int]]:
    """Yield each case's name, the photos of one request, and how many are sent at once."""
    yield "PNG with alpha, 169 MP", [flat_photo("RGBA", (13000, 13000), "PNG")], 2
    large = flat_photo("RGB", (10000, 7500), "PNG")
    yield "PNG, 75 MP", [large], 4
    yield "PNG with alpha, 20 MP", [flat_photo("RGBA", (5000, 4000), "PNG")], 16
    yield "WebP, 20 MP", [flat_photo("RGB", (5000, 4000), "WEBP", method=0)], 8
    yield "JPEG, 200 MP", [flat_photo("RGB", (16320, 12240), "JPEG")], 8
    progressive = flat_photo("RGB", (12000, 9000), "JPEG", progressive=True)
    yield "progressive JPEG, 108 MP", [progressive], 4
    yield "a file of 99 MB", [photo.ljust(99 * 10**6, b"\0")], 8
    yield "24 files of 1 MB", [photo.ljust(10**6, b"\0")] * 24, 48
    text = PngImagePlugin.PngInfo()
    for number in range(60):
        text.add_text(str(number), "a" * 10**6, zip=True)
    yield "PNG with 60 MB of text", [flat_photo("RGB", (3000, 3000), "PNG", pnginfo=text)], 16
    segment = b"\xff\xef\xff\xff" + bytes(65533)
    for count, segments in ((1, 1450), (6, 230)):
        unended = photo[:2] + segment * segments + photo[2:-2]
        name = f"PNG, 75 MP, and {count} x {len(unended) / 1e6:.0f} MB of JPEG with no end marker"
        yield name, [large, *[unended] * count], 2


def measure_memory(args: argparse.Namespace, photo: bytes) -> None:
    """One service takes all the cases in turn, so that what it fails to give back adds up."""
    rows = []
    with connected(args) as (http, process, _), ThreadPoolExecutor(64) as pool:
        for name, photos, count in large_uploads(photo):
            Path(f"/proc/{process.pid}/clear_refs").write_text("5", encoding="ascii")  # the peak
            sent = [pool.submit(inspect, http, f"van{n}", *photos) for n in range(count)]
            answers = [each.result() for each in sent]
            stored = [answer.json() for answer in answers if answer.is_success]
            addresses = [f"/inspections/{each['id']}/photos/0/large.jpg" for each in stored[:8]]
            # Pictures are drawn while more photos arrive.
            sent = [pool.submit(inspect, http, f"bus{n}", *photos) for n in range(2)]
            pictures = list(pool.map(http.get, addresses))
            answers += [each.result() for each in sent]
            status = Path(f"/proc/{process.pid}/status").read_text(encoding="ascii")
            peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024
            is_read = not stored[0]["photos"][0].get("error")
            statuses = [tally(answers), "yes" if is_read else "no", tally(pictures)]
            rows.append([name, count, *statuses, f"{peak / 1e6:.0f}"])
    show(["upload", "at once", "statuses", "read", "pictures", "peak MB"], rows)


def tally(answers: list[httpx.Response]) -> str:
    counts = Counter(answer.status_code for answer in answers)
    return ", ".join(f"{count} x {status}" for status, count in sorted(counts.items()))


def begin_upload(port: int, body: bytes) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port), GIVE_UP_SECONDS)
    connection.sendall(
        b"POST /v1/inspections HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n"
        b"Content-Type: multipart/form-data; boundary=ordinal-rcnn-benchmark\r\n\r\n" % len(body)
    )
    return connection


def status_of(connection: socket.socket) -> str:
    try:
        return connection.recv(1000).split()[1].decode()
    except BlockingIOError:
        return "still open"


def measure_slow_uploads(args: argparse.Namespace, photo: bytes) -> None:
    """64 uploads send a byte in 20 s, and a phone its photo in three parts, 20 s apart."""
    _, body = request("/v1/inspections", photo)
    third = len(body) // 3 + 1
    with connected(args) as (http, _, _), ExitStack() as stack:
        port, others = http.base_url.port or 0, []
        stalled = [stack.enter_context(begin_upload(port, body)) for _ in range(64)]
        time.sleep(1)
        phone = stack.enter_context(begin_upload(port, body))
        for turn in range(3):
            time.sleep(20 if turn else 0)
            for connection in stalled:
                connection.send(body[turn : turn + 1])
            phone.sendall(body[turn * third : (turn + 1) * third])
            others.append(inspect(http, "van", photo))
        for connection in stalled:
            connection.setblocking(False)
        ends = Counter(map(status_of, stalled))
        rows = [["ordinary uploads", tally(others)], ["the slow phone", status_of(phone)]]
        rows += [[f"{count} stalled uploads, after 40 s", end] for end, count in ends.items()]
    show(["beside 64 stalled uploads", "status"], rows)


@contextmanager
def locked_sqlite(data: Path) -> Iterator[None]:
    with closing(sqlite3.connect(data / "inspections.db")) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def own_postgresql() -> Iterator[tuple[str, psutil.Process]]:
    """Start a PostgreSQL server on loopback, and yield its URL and its process."""
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        run = partial(subprocess.run, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
        run(["initdb", "-D", "data", "-N", "-A", "trust", "-U", "test", "--locale=C", "-E", "UTF8"])
        options = f"-p {port} -h 127.0.0.1 -c unix_socket_directories="
        run(["pg_ctl", "-D", "data", "--log=log", "--options", options, "start"])
        try:
            pid = Path(folder, "data/postmaster.pid").read_bytes().split()[0]
            yield f"postgresql://test@127.0.0.1:{port}/postgres", psutil.Process(int(pid))
        finally:
            run(["pg_ctl", "-D", "data", "--mode=immediate", "stop"])


@contextmanager
def stopped(server: psutil.Process) -> Iterator[None]:
    with ExitStack() as stack:
        for process in (server, *server.children()):
            process.suspend()
            stack.callback(process.resume)
        yield


def measure_sqlite(args: argparse.Namespace, photo: bytes) -> None:
    measure_outage(args, photo, "SQLite locked", locked_sqlite)


def measure_postgresql(args: argparse.Namespace, photo: bytes) -> None:
    with own_postgresql() as (url, server):
        flag = f"--database={url}"
        measure_outage(args, photo, "PostgreSQL stopped", lambda _: stopped(server), flag)


def measure_outage(
    args: argparse.Namespace,
    photo: bytes,
    title: str,
    freeze: Callable[[Path], AbstractContextManager[None]],
    *flags: str,
) -> None:
    """Send 62 requests at once while the database is frozen, and two more afterwards."""

    def timed(number: int) -> tuple[str, str]:
        what, start = ("/healthz", "the list", "upload")[min(number, 2)], time.monotonic()
        try:
            if what == "upload":
                answer = inspect(http, f"van{number}", photo, timeout=GIVE_UP_SECONDS)
            else:
                answer = http.get(("/healthz", "/")[number], timeout=GIVE_UP_SECONDS)
        except httpx.TimeoutException:
            return what, f"none in {GIVE_UP_SECONDS} s"
        when = "within" if time.monotonic() - start <= 10 else "after"
        return what, f"{answer.status_code} {when} 10 s"

    with connected(args, *flags) as (http, _, data), ThreadPoolExecutor(62) as pool:
        with freeze(data):
            rows = [[*key, count] for key, count in Counter(pool.map(timed, range(62))).items()]
        time.sleep(2)
        rows += [[f"{what}, afterwards", end, 1] for what, end in map(timed, (0, 2))]
        rows.append(["vehicles stored", "", len(http.get("/v1/vehicles").json())])
    show([title, "answer", "count"], rows)


def measure_refresh(args: argparse.Namespace, photo: bytes) -> None:
    """A phone shows a list of 200 vehicles. The bytes include the answer's headers."""
    with connected(args) as (http, _, _):
        for number in range(200):
            inspect(http, f"van{number}", photo + str(number).encode()).raise_for_status()
        plain = http.get("/?show=all", headers={"Accept-Encoding": "identity"})
        changed = http.get("/?show=all")
        time.sleep(1)
        known = {"If-None-Match": changed.headers.get("ETag", "")}
        unchanged = http.get("/?show=all", headers=known)
    rows = []
    for name, answer in (("uncompressed", plain), ("changed", changed), ("unchanged", unchanged)):
        headers = sum(len(key) + len(value) + 4 for key, value in answer.headers.raw)
        size = answer.num_bytes_downloaded + headers
        rows.append([name, answer.status_code, size, f"{size * REFRESHES_AN_HOUR / 1e6:.2f}"])
    show(["a refresh", "status", "bytes", "MB an hour"], rows)


PARTS = {
    "memory": measure_memory,
    "slow": measure_slow_uploads,
    "sqlite": measure_sqlite,
    "postgresql": measure_postgresql,
    "refresh": measure_refresh,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--weights", type=Path, required=True, help="an .onnx model")
    parser.add_argument("--photo", type=Path, required=True, help="a JPEG of a dirty vehicle")
    parser.add_argument("--threads", type=int, default=8, help="more decode more photos at once")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    for part in args.parts:
        PARTS[part](args, args.photo.read_bytes())


if __name__ == "__main__":
    main()
