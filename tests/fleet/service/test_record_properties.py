"""Random days at a depot, held against what really happened to the vehicle.

The depot below knows when each photo was truly taken. The store sees only clocks that may be wrong.
"""

import asyncio
import hashlib
import io
import os
import shutil
import tempfile
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import time_machine
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from starlette.datastructures import UploadFile

from ordinal_rcnn.fleet.policy import load_policy
from ordinal_rcnn.fleet.runs import decide_batch
from ordinal_rcnn.fleet.service.inspector import Inspector
from ordinal_rcnn.fleet.service.loader import Loader
from ordinal_rcnn.fleet.service.recorder import Recorder
from ordinal_rcnn.fleet.service.store import Store
from tests.fleet.builders import mud, photo, predicted
from tests.fleet.service.harness import POLICY, fresh, stub_predictor

DAY_ONE = datetime(2026, 6, 1, 0, 30, 30, tzinfo=UTC)
LEVELS = {"dark": 0, "clean": 0, "light": 1, "moderate": 2, "heavy": 3}
MODELS = [  # the grades, and the level from which the policy acts
    (["light", "moderate", "heavy"], 2),
    (["light", "moderate", "heavy"], 3),
    (["dusty", "muddy", "caked"], 1),
]
SHOTS = st.lists(
    st.tuples(
        st.sampled_from(["clean", "clean", "clean", "light", "moderate", "heavy", "dark"]),
        st.sampled_from(["front", "front", "rear", ""]),
    ),
    min_size=1,
    max_size=2,
)
DATED_BY = st.sampled_from(["manifest", "file", "copying tonight", "2099"])
NAMES = st.sampled_from(["van 7", "VAN7"])


@dataclass(eq=False)
class Shot:
    content: bytes
    kind: str
    view: str
    minute: float
    """When it was truly taken."""
    arrived: int
    undated_file: bool = False
    model: int = 0
    """The last that saw it."""
    staff: tuple[int, int] | None = None
    """Staff's level, and the model on whose scale they gave it."""

    @property
    def is_dirty(self):
        level, model = self.staff or (LEVELS[self.kind], self.model)
        same_scale = MODELS[model][0] == MODELS[self.model][0]
        return level >= MODELS[self.model if same_scale else model][1]

    @property
    def was_missed(self):
        return self.is_dirty and LEVELS[self.kind] < MODELS[self.model][1]


class Depot(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.store = Store(self.folder / "data")
        self.travel = time_machine.travel(DAY_ONE, tick=False)
        self.clock = self.travel.start()
        self.minute, self.wrong_clock = 0, None
        self.shots, self.washes, self.uploads, self.run_shots = [], [], [], {}
        self.inspector = None
        self.swap_model(0)

    def teardown(self):
        self.travel.stop()
        self.inspector.close()
        self.store.close()
        shutil.rmtree(self.folder)

    def clock_at(self, minute):
        start, end, days = self.wrong_clock or (0, 0, 0)
        return DAY_ONE + timedelta(minutes=minute, days=days if start <= minute < end else 0)

    def tick(self):
        self.minute += 20
        self.clock.move_to(self.clock_at(self.minute))

    @property
    def state(self):
        return self.store.line("van7").line.state

    def take(self, shots, minutes_ago=0, undated_file=False):
        minute = self.minute - minutes_ago
        new = [Shot(fresh(x), x, view, minute, self.minute, undated_file) for x, view in shots]
        self.shots += new
        return new

    def send(self, name, shots, rental=None, phase=None, retakes=None):
        new = self.inspector.recorder.begin(name, None, rental, phase)
        new.retakes = retakes
        files = [UploadFile(io.BytesIO(shot.content), filename="a.png") for shot in shots]
        asyncio.run(self.inspector.inspect(new, files, [shot.view for shot in shots], None))
        for shot in shots:
            shot.model = self.model
        self.uploads.append((new, shots, self.model))
        return new

    @initialize(shots=SHOTS)
    def arrive(self, shots):
        self.upload("van7", shots, None)

    @rule(name=NAMES, shots=SHOTS, phase=st.sampled_from([None, None, "start", "end"]))
    def upload(self, name, shots, phase):
        self.tick()
        new = self.send(name, taken := self.take(shots), phase and "r1", phase)
        assert (new.verdict == "act") == any(shot.is_dirty for shot in taken)

    @rule(shots=SHOTS, index=st.integers(0, 20))
    def retake(self, shots, index):
        self.tick()
        earlier, held, _ = self.uploads[index % len(self.uploads)]
        new = self.send("van7", self.take(shots), retakes=earlier.id)
        assert new.verdict == "act" or not any(shot.is_dirty for shot in held)

    @rule(index=st.integers(0, 20))
    def send_a_photo_again(self, index):
        self.tick()
        self.send("van7", [self.shots[index % len(self.shots)]])

    @rule()
    def photograph_every_view_clean(self):
        self.tick()
        self.send("van7", self.take([("clean", "front"), ("clean", "rear")]))
        if all(shot.view and not shot.was_missed for shot in self.left_dirty()):
            assert self.state == "ok"

    @rule(name=NAMES)
    def wash(self, name):
        self.tick()
        self.store.wash(name)
        self.washes.append(self.minute)
        assert self.state == "washed"

    @rule(index=st.integers(0, 20), level=st.sampled_from([None, 0, 1, 2, 3]))
    def grade(self, index, level):
        self.tick()
        inspection, shots, model = self.uploads[index % len(self.uploads)]
        names = ["clean", *MODELS[model][0]]
        self.store.grade(inspection.id, 0, None if level is None else names[level])
        shots[0].staff = None if level is None else (level, model)

    @rule(
        shots=SHOTS,
        minutes_ago=st.sampled_from([5, 30, 70]),
        dated_by=DATED_BY,
        keeps_old_files=st.booleans(),
    )
    def load_a_night(self, shots, minutes_ago, dated_by, keeps_old_files):
        self.tick()
        folder = self.folder / "photos"
        if not keeps_old_files:
            shutil.rmtree(folder, ignore_errors=True)
            self.run_shots = {}
        (folder / "van7").mkdir(parents=True, exist_ok=True)
        for shot in self.take(shots, minutes_ago, undated_file=dated_by != "manifest"):
            name, time = f"van7/{self.shots.index(shot)}.png", self.clock_at(shot.minute)
            (folder / name).write_bytes(shot.content)
            written = time if dated_by == "file" else self.clock_at(self.minute)
            os.utime(folder / name, (written.timestamp(),) * 2)
            stated = {"manifest": time.isoformat(), "2099": "2099-01-01"}.get(dated_by, "")
            self.run_shots[name] = shot, {"view": shot.view, "time": stated}

        run = self.inspector.predictor.predict(folder)
        for entry in run.images:
            shot, entry.columns = self.run_shots[entry.file_name]
            shot.model = self.model
        (decision,), _ = decide_batch(run, self.inspector.policy)
        assert Loader(self.inspector.recorder, run, None).load(decision.vehicle)
        state = self.state
        assert not Loader(self.inspector.recorder, run, None).load(decision.vehicle)
        assert self.state == state

    @rule(model=st.integers(0, len(MODELS) - 1))
    def swap_model(self, model):
        grades, level = MODELS[model]
        policy = self.folder / "policy.yaml"
        policy.write_text(f"rules: [{{grade_at_least: {grades[level - 1]}, min_score: 0.5}}]")
        if self.inspector:
            self.inspector.close()
        self.inspector = Inspector(stub_predictor(grades=grades), policy, self.store)
        self.model = model

    @precondition(lambda self: not self.wrong_clock)
    @rule(days=st.sampled_from([1, 365, -365]), steps=st.integers(1, 3))
    def set_the_clock_wrong(self, days, steps):
        self.wrong_clock = self.minute + 1, self.minute + 20 * steps + 1, days

    # Chance alone would seldom bring these steps together.
    @rule(dated_by=DATED_BY, days=st.sampled_from([0, 1, 365, -365]), is_dirty=st.booleans())
    def upload_and_load_the_opposite(self, dated_by, days, is_dirty):
        if days and not self.wrong_clock:
            self.set_the_clock_wrong(days, 1)
        first, second = ("heavy", "clean") if is_dirty else ("clean", "heavy")
        self.upload("van7", [(first, "front")], None)
        self.load_a_night([(second, "front")], 70 if is_dirty else 5, dated_by, False)

    def left_dirty(self):
        """The dirty photos that no wash has followed."""
        last_wash = max(self.washes, default=-1000)
        return [shot for shot in self.shots if shot.is_dirty and shot.arrived > last_wash]

    @invariant()
    def dirt_stays_until_it_is_dealt_with(self):
        def is_after(shot, dirty):
            both_undated = shot.undated_file and dirty.undated_file
            return shot.minute > dirty.minute or (both_undated and shot.arrived > dirty.arrived)

        for dirty in self.left_dirty():
            if dirty.minute < max(self.washes, default=-1000):
                continue
            since = [shot for shot in self.shots if shot.kind != "dark" and is_after(shot, dirty)]
            same_view = [shot for shot in since if shot.view and shot.view == dirty.view]
            if not since:
                assert self.state == "act"
            elif not any(x.staff or x.is_dirty or not dirty.was_missed for x in same_view):
                assert self.state in ("act", "retake", "review")

    @invariant()
    def no_dirt_is_made_up(self):
        assert self.state not in ("act", "review") or self.left_dirty()
        assert self.state != "washed" or self.washes
        assert self.state != "ok" or any(shot.kind != "dark" for shot in self.shots)

    @invariant()
    def the_list_says_what_the_record_does(self):
        assert self.state == self.store.record("van7").state.status


TestDepot = Depot.TestCase
TestDepot.settings = settings(
    max_examples=int(os.environ.get("RECORD_EXAMPLES", 30)),
    stateful_step_count=12,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "photo": st.integers(0, 7),
            "rental": st.sampled_from(["r1", "R1", "r2", ""]),
            "phase": st.sampled_from(["start", "end"]),
            "view": st.sampled_from(["", "", "front", "rear"]),
            "time": st.sampled_from(["", "2099-01-01", *(f"2026-05-0{x}" for x in (1, 2, 5, 9))]),
        }
    ),
    min_size=1,
    max_size=5,
)


def test_a_loaded_run_is_as_decide_says_and_never_cleaner(tmp_path):
    (path := tmp_path / "policy.yaml").write_text(POLICY, encoding="utf-8")
    policy, vehicles = load_policy(path, predicted()), map("van{}".format, range(10**6))

    @settings(TestDepot.settings, max_examples=2 * TestDepot.settings.max_examples)
    @given(nights=st.lists(ROWS, min_size=1, max_size=3))
    def check(nights):
        vehicle = next(vehicles)
        for night, rows in enumerate(nights):
            photos = [
                photo(
                    f"{vehicle}/{number}.jpg",
                    *([mud(2)] if row["photo"] < 2 else []),
                    brightness=3 if row["photo"] == 7 else 120,
                    sha256=hashlib.sha256(f"{vehicle} {row['photo']}".encode()).hexdigest(),
                    columns={key: value for key, value in row.items() if key != "photo"},
                )
                for number, row in enumerate(rows)
            ]
            run = predicted(*photos, predicted_at=DAY_ONE)
            (decision,), _ = decide_batch(run, policy)
            Loader(Recorder(store, policy, path), run, None).load(decision.vehicle)
            state = store.line(vehicle).line.state
            if night == 0:
                assert state == decision.verdict
            elif decision.verdict == "act" and not any(row["view"] for x in nights for row in x):
                assert state != "ok"

    with closing(Store(tmp_path / "data")) as store:
        check()
