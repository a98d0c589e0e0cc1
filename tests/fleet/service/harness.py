"""A real server around the stub model, and photos whose verdicts are known."""

import io
import itertools
import socket
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass

import httpx
import numpy as np
import uvicorn
from PIL import Image

from ordinal_rcnn.commands.serve import serve
from ordinal_rcnn.fleet.service.access import Settings
from ordinal_rcnn.fleet.service.app import create_app
from ordinal_rcnn.fleet.service.inspector import Inspector
from ordinal_rcnn.fleet.service.store import Store
from ordinal_rcnn.fleet.service.webhook import posting
from ordinal_rcnn.inference import Predictor
from tests.inference.stub import GRADES, StubBackend, make_card

POLICY = "rules:\n- {grade_at_least: moderate, min_score: 0.5}\n"
TOKEN, PASSWORD = "a-long-token", "세차 please"
HTML = {"Accept": "text/html"}


def photo(grade=None, seed=0, brightness=1.0):
    """Return a PNG of a grainy grey wall, with a patch of mud if a grade is given."""
    pixels = np.random.default_rng(seed).integers(60, 120, (60, 80, 1)).repeat(3, 2) * brightness
    if grade is not None:
        pixels[20:40, 30:55] = (200, 100 * grade, 0)
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


CLEAN, LIGHT, MODERATE, HEAVY = (photo(grade) for grade in (None, 0, 1, 2))
DARK, BROKEN = photo(brightness=0.1), HEAVY[:200]
_SEEDS = itertools.count(1000)


def fresh(kind):
    """Return a photo that was never sent: clean, light, moderate, heavy or dark."""
    grade = GRADES.index(kind) if kind in GRADES else None
    return photo(grade, next(_SEEDS), 0.1 if kind == "dark" else 1)


def stub_predictor(**card):
    card = {"classes": ["mud", "dust"], **card}
    return Predictor(StubBackend(make_card().model_copy(update=card)))


def make_settings(**options):
    """Return the defaults of `serve`, with no secrets, but for `options`."""
    defaults = {"token": "", "password": "", **serve.__kwdefaults__}
    return Settings(**{name: defaults[name] for name in Settings.__annotations__} | options)


@dataclass
class Service:
    http: httpx.Client
    inspector: Inspector
    store: Store
    url: str

    def post(self, vehicle, *photos, key=None, **fields):
        return self.http.post(
            "/v1/inspections",
            data={"vehicle": vehicle, **fields},
            files=[("photos", (f"{number}.png", each)) for number, each in enumerate(photos)],
            headers={"Idempotency-Key": key} if key else {},
        )

    def inspect(self, vehicle, *photos, **fields):
        return self.post(vehicle, *photos, **fields).raise_for_status().json()

    def mark(self, answer, what, **fields):
        response = self.http.post(f"/inspections/{answer['id']}/{what}", data=fields)
        assert response.status_code == 303, response.text

    def grade(self, answer, number, grade):
        address = f"/v1/inspections/{answer['id']}/photos/{number}/grade"
        return self.http.put(address, json={"grade": grade}).raise_for_status().json()

    def wash(self, vehicle):
        return self.http.post(f"/v1/vehicles/{vehicle}/washed").raise_for_status().json()

    def states(self):
        return {each["vehicle"]: each["state"] for each in self.http.get("/v1/vehicles").json()}

    def files(self):
        return [path for path in self.store.photo_folder.rglob("*") if path.is_file()]


@contextmanager
def running(folder, database=None, policy=POLICY, predictor=None, webhook=None, **options):
    settings = make_settings(**options)
    (folder / "policy.yaml").write_text(policy, encoding="utf-8")
    with (
        closing(Store(folder / "data", database)) as store,
        socket.create_server(("127.0.0.1", 0)) as listener,
        posting(store, webhook),
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        inspector = Inspector(predictor or stub_predictor(), folder / "policy.yaml", store)
        config = uvicorn.Config(create_app(inspector, settings), ws="none", log_config=None)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        headers = {"Authorization": f"Bearer {settings.token}"} if settings.token else {}
        thread.start()
        try:
            with client(url, headers=headers) as http:
                yield Service(http, inspector, store, url)
        finally:
            server.should_exit = True
            thread.join()


def client(url, **options):
    """Plain HTTP needs no certificates, and loading them is slow."""
    return httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60, **options)
