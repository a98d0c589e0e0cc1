"""Whatever is uploaded, `ok` rests on a recent photo of its own for each of the policy's views."""

import random
from datetime import UTC, datetime, timedelta
from itertools import combinations

from ordinal_rcnn.fleet.reasons import describe_fault
from ordinal_rcnn.fleet.record import Inspection, Judgement, Photo, Record, Standard, Wash
from ordinal_rcnn.fleet.state import vehicle_state

VIEWS = ("front", "rear")
STANDARD = Standard(["light", "heavy"], 1, 1, VIEWS)
CLEAN = Judgement(verdict="ok")
DARK = Judgement(verdict="retake", reasons=(describe_fault("dark", "is dark"),))


def uploads(rng):
    """Yield a growing record, and when each of its photos was first sent."""
    now, inspections, washes, first_sent = datetime(2026, 1, 1, tzinfo=UTC), [], [], {}
    for arrival in range(1, 7):
        now += timedelta(hours=rng.choice([0.1, 0.1, 7, 20]))
        photos = []
        for _ in range(rng.randint(1, 3)):
            number = rng.choice([*first_sent][-2:] + [len(first_sent)] * 4)
            first_sent.setdefault(number, now)
            judgement, view = DARK if number % 7 == 3 else CLEAN, rng.choice([*VIEWS, *VIEWS, ""])
            photos.append(Photo(f"{number}.jpg", judgement, str(number), view=view))
        links = [{}, {"retakes": str(rng.randint(1, arrival) - 1)}]
        links.append({"rental": "r", "phase": "end"})  # a start would count as earlier, if late
        new = Inspection(str(arrival), arrival, now, STANDARD, photos, **rng.choice(links))
        inspections.append(new)
        yield Record(inspections, washes=washes), first_sent
        if rng.random() < 0.15:
            washes.append(Wash(now + timedelta(seconds=1), arrival, arrival))


def test_ok_needs_each_view_since_the_last_wash_and_near_the_newest_photo():
    cleared = 0
    for seed in range(500):
        for record, first_sent in uploads(random.Random(seed)):
            if vehicle_state(record).status != "ok":
                continue
            cleared += 1
            since = max(first_sent.values()) - timedelta(hours=12)
            since = max([since, *(wash.at for wash in record.washes)])
            shown = {
                (photo.digest, photo.view)
                for inspection in record.inspections
                for photo in inspection.photos
                if photo.view
                and photo.judgement is CLEAN
                and first_sent[int(photo.digest)] >= since
            }
            assert any(a[0] != b[0] and a[1] != b[1] for a, b in combinations(shown, 2)), seed
    assert cleared > 100
