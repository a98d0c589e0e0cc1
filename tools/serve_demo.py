#!/usr/bin/env python
"""Open the depot's pages on the demo's cars, training first if need be. Flags go to `serve`.

It loads a nightly run, and then plays a day's work over HTTP. Every state is the model's own.
"""

import io
import os
import signal
import subprocess
import sys
import threading
import webbrowser
from collections import Counter
from collections.abc import Iterable, Sequence

import httpx
import numpy as np
from demo import OUTPUT, SIZE, run_demo
from PIL import Image, ImageEnhance

from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.serve import open_store
from ordinal_rcnn.datasets.rendering import Car, draw_car, draw_mark
from ordinal_rcnn.fleet.service.access import TOKEN_VARIABLE
from ordinal_rcnn.fleet.wash_list import STATES

WEIGHTS = OUTPUT / "model.onnx"
RENTAL = "R-1001"
VIEWS = ("front", "rear", "left", "right")


class DrawnCar:
    """A car that can be photographed, and sent to the service."""

    def __init__(self, service: httpx.Client, name: str, seed: int) -> None:
        self.service, self.name, self.rng = service, name, np.random.default_rng(seed)
        self.car = Car.random(self.rng)

    def photo(self, view: str, mud: float | None = None) -> Image.Image:
        """Draw one view. `mud` runs from 0, which is light, to 1, which is heavy."""
        image, bodywork = draw_car(self.car, view, SIZE, self.rng)
        if mud is not None:
            side = min(SIZE) // 5
            top, left = np.argwhere(np.array(bodywork)).mean(0).astype(int) - side // 2
            patch = draw_mark("mud", mud, (side, side), self.rng)
            image.paste(patch, (left, top), patch)
        return image

    def send(self, photos: Sequence[Image.Image], **fields: str | Sequence[str]) -> None:
        files = []
        for photo in photos:
            photo.save(buffer := io.BytesIO(), "JPEG", quality=92)
            files.append(("photos", ("photo.jpg", buffer.getvalue())))
        data = {"vehicle": self.name, "site": self.car.site, **fields}
        self.service.post("/v1/inspections", data=data, files=files).raise_for_status()

    def walk_around(self, mud: dict[str, float], **fields: str) -> None:
        self.send([self.photo(view, mud.get(view)) for view in VIEWS], views=VIEWS, **fields)


def play_a_day(service: httpx.Client) -> None:
    names = ("washed-van", "night-van", "smudged-van", "muddy-van", "rental-van")
    washed, night, smudged, muddy, rented = (
        DrawnCar(service, name, seed) for seed, name in enumerate(names)
    )
    washed.walk_around({"rear": 1})
    service.post(f"/v1/vehicles/{washed.name}/washed").raise_for_status()

    photos = [night.photo(view) for view in VIEWS]
    photos[1] = ImageEnhance.Brightness(photos[1]).enhance(0.1)
    night.send(photos, views=VIEWS)

    smudged.walk_around(dict.fromkeys(VIEWS, 0.18))  # between light and moderate
    # Clean photos that name no view may have missed the mud, so they only put it in doubt.
    muddy.send([muddy.photo("left", 1)])
    muddy.send([muddy.photo("front")])

    rented.walk_around({}, rental=RENTAL, phase="start")
    rented.walk_around({"left": 1}, rental=RENTAL, phase="end")


def show_around(url: str) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as service:
        if service.get(f"/v1/rentals/{RENTAL}").status_code == 404:  # else, keep the user's marks
            play_a_day(service)
        vehicles, rental, link = (
            answer.raise_for_status().json()
            for answer in (
                service.get("/v1/vehicles"),
                service.get(f"/v1/rentals/{RENTAL}"),
                service.post("/v1/links", json={"vehicle": "your-car"}),
            )
        )
    counts = Counter(each["state"] for each in vehicles)
    tabs = ", ".join(f"{counts[state]} {label}" for state, label in STATES.items())
    print(
        f"\nThe list:        {url}/\n                 {tabs}"
        f"\nThe doubts:      {url}/check"
        f"\nA rental:        {url}/rentals/{RENTAL}"
        f"\n                 {rental['comparison']['words']}"
        f"\nA driver's link: {link['url']}"
        "\n\nThe model knows only drawn cars. Ctrl-C stops the service.",
        flush=True,
    )


def follow(output: Iterable[str]) -> None:
    """Pass on what the service prints, and use its address once it gives one."""
    for line in output:
        print(line, end="", flush=True)
        if line.startswith("Serving on "):
            show_around(url := line.split()[-1])
            # A browser in the terminal would block until it is closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


def serve_demo(flags: Sequence[str]) -> int:
    if not WEIGHTS.exists() and (code := run_demo()):
        return code
    tonight = OUTPUT / "tonight"
    depot = f"--data {OUTPUT}/depot"
    cars = f"--dataset {OUTPUT}/data/dataset.yaml --split val"
    with open_store(OUTPUT / "depot", None):
        pass  # `depot load` takes only a store that exists
    for command in (
        f"predict --weights {WEIGHTS} {cars} --output {tonight}",
        f"depot load --predictions {tonight} {depot}",
    ):
        print(f"\n$ ordinal-rcnn {command}", flush=True)
        if code := main(command.split()):
            return code

    words = [*f"serve --weights {WEIGHTS} {depot}".split(), *flags]
    print(f"\n$ ordinal-rcnn {' '.join(words)}", flush=True)
    program = [sys.executable, "-m", "ordinal_rcnn", *words]
    with subprocess.Popen(program, stdout=subprocess.PIPE, encoding="utf-8") as server:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, lambda *_: server.terminate())
        try:
            follow(server.stdout or ())
        except Exception:
            server.terminate()
            raise
    return server.returncode


if __name__ == "__main__":
    sys.exit(serve_demo(sys.argv[1:]))
