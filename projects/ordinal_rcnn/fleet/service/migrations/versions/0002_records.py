"""Each vehicle's record: photos with their judgements, in the order of arrival, and washes."""

import re
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import sqlalchemy as sa
import yaml
from alembic import op

from ordinal_rcnn.fleet.reasons import Reason
from ordinal_rcnn.structures.migrate import upgrade_photo
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.predictions import Predictions
from ordinal_rcnn.structures.vehicles import name_key

revision = "0002"
down_revision = "0001"

_NOTHING_FOUND = "Nothing found"
_NEW_COLUMNS: dict[str, list[tuple[Any, Any, str]]] = {
    # The type, the value for the rows that exist or None for NULL, and the names.
    "setups": [(sa.Integer, "1", "min_photos")],
    "vehicles": [
        (sa.Integer, "0", "photo last_arrival"),
        (sa.Text, "", "words"),
        (sa.Text, None, "color"),
        (sa.JSON, "[]", "boxes areas notes"),
        (sa.JSON, None, "comparison"),
    ],
    "inspections": [
        (sa.Integer, "0", "arrival part"),
        (sa.Boolean, sa.false(), "from_run is_history"),
        (sa.Text, "", "words advice"),
        (sa.Text, None, "retakes"),
        (sa.JSON, "{}", "manifest_columns"),
    ],
    "photos": [
        (sa.Text, "", "file_name file view"),
        (sa.Text, None, "fingerprint bucket copy_of"),
        (sa.DateTime, None, "taken_after taken_before"),
        (sa.Boolean, sa.false(), "held_elsewhere"),
        (sa.JSON, "{}", "judgement"),
        (sa.JSON, "[]", "areas"),
    ],
}
_OLD_COLUMNS = {
    "vehicles": ("note",),
    "inspections": ("reasons", "shown", "washed_at"),
    "photos": ("verdict", "words", "advice", "grade"),
}


def upgrade() -> None:
    """Add the columns, fill them for each vehicle, and drop those that they replace."""
    for table, groups in _NEW_COLUMNS.items():
        for kind, value, names in groups:
            for name in names.split():
                column = sa.Column(name, kind, nullable=value is None, server_default=value)
                op.add_column(table, column)
    op.create_table(
        "washes",
        sa.Column("vehicle_key", sa.Text, sa.ForeignKey("vehicles.key"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("after", sa.Integer, nullable=False),
        sa.Column("seen", sa.Integer, nullable=False),
    )
    op.create_table(
        "store",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("clock", sa.DateTime, nullable=False),
    )
    _Conversion(op.get_bind()).run()
    for table, old_names in _OLD_COLUMNS.items():
        for name in old_names:
            op.drop_column(table, name)
    op.create_index("ix_photos_sha256", "photos", ["sha256"])
    op.create_index("ix_photos_bucket", "photos", ["bucket"])


class _Conversion:
    """Turns the stored inspections into records, whose states are those that the list showed."""

    def __init__(self, connection: sa.Connection) -> None:
        self.execute = connection.execute
        metadata = sa.MetaData()
        metadata.reflect(connection, only=[*_NEW_COLUMNS, "washes", "store"])
        self.tables = metadata.tables
        self.headers: dict[str, Predictions] = {}

    def run(self) -> None:
        setups, vehicles = self.tables["setups"], self.tables["vehicles"]
        now = datetime.now(UTC).replace(tzinfo=None)
        last = self.execute(sa.func.max(self.tables["inspections"].c.received_at)).scalar()
        self.execute(self.tables["store"].insert().values(id=uuid4().hex, clock=last or now))

        for setup in self.execute(setups.select()).all():
            self.headers[setup.id] = Predictions(classes=[], grades=setup.grades, images=[])
            needed = int(yaml.safe_load(setup.policy_text).get("min_photos", 1))
            self.execute(setups.update().filter_by(id=setup.id).values(min_photos=needed))

        # Names that differ in their spacing were two vehicles, and become one.
        lines = defaultdict(list)
        for line in self.execute(vehicles.select()).all():
            lines[name_key(line.key)].append(line)
        for key, old in lines.items():
            if all(line.key != key for line in old):
                self.execute(vehicles.insert().values({**old[0]._mapping, "key": key}))
            self._convert_vehicle(key, {line.key: line.inspection_id for line in old})
            for line in old:
                if line.key != key:
                    self.execute(vehicles.delete().filter_by(key=line.key))
        self.execute(vehicles.update().values(inspection_id=None))  # the store derives them again

    def _convert_vehicle(self, key: str, listed_ids: dict[str, str]) -> None:
        inspections, photos = self.tables["inspections"], self.tables["photos"]
        mine = inspections.c.vehicle_key.in_(listed_ids)
        order = inspections.c.taken_at, inspections.c.received_at
        rows = self.execute(inspections.select().where(mine).order_by(*order)).all()
        photos_of = defaultdict(list)
        for photo in self.execute(sa.select(photos).join(inspections).where(mine)):
            photos_of[photo.inspection_id].append(photo)
        holders = Counter(x for each in photos_of.values() for x in {y.sha256 for y in each})
        listed = {row.vehicle_key: row for row in rows if row.id in listed_ids.values()}

        for arrival, row in enumerate(rows, 1):
            # What the list had already replaced stays replaced, however it was cleared.
            shown = listed[row.vehicle_key]
            same_end = row.phase and (row.rental, row.phase) == (shown.rental, shown.phase)
            is_history = arrival <= rows.index(shown) and not same_end
            from_run = row.taken_at != row.received_at and _is_hash(row.idempotency_key)
            values = {
                "vehicle_key": key,
                "arrival": arrival,
                "from_run": from_run,
                "is_history": is_history,
                "state": row.verdict,
                "words": row.reasons[0]["words"] if row.reasons else _NOTHING_FOUND,
                "advice": next((each["advice"] for each in row.reasons if each["advice"]), ""),
            }
            self.execute(inspections.update().filter_by(id=row.id).values(values))
            if row.washed_at:
                wash = {"number": arrival, "at": row.washed_at, "after": len(rows), "seen": arrival}
                self.execute(self.tables["washes"].insert().values(vehicle_key=key, **wash))

            for photo in photos_of[row.id]:
                values = self._convert_photo(photo, row, from_run)
                is_dirty = photo.verdict in ("act", "review") or bool(photo.staff_level)
                if is_dirty and not is_history:
                    values["view"] = photo.entry.get("columns", {}).get("view", "")
                    # A copy in another inspection may be washed or graded clean. This one was still
                    # listed, so it stays a photo of its own.
                    is_listed = row is shown and row.state in ("act", "review")
                    if is_listed and photo.sha256 and holders[photo.sha256] > 1:
                        values["sha256"] = f"{photo.sha256}-{row.id}"
                where = {"inspection_id": row.id, "number": photo.number}
                self.execute(photos.update().filter_by(**where).values(values))

    def _convert_photo(self, photo: Any, row: Any, from_run: bool) -> dict[str, Any]:
        prediction = PhotoPrediction.model_validate(upgrade_photo(photo.entry))
        header = self.headers[row.setup_id]
        own = [Reason(**x) for x in row.reasons if x["file_name"] == prediction.file_name]
        if not own:  # nothing was found, or another photo's verdict came first
            is_bare = photo.words == _NOTHING_FOUND
            wording = {"words": photo.words, "detail": photo.words.lower(), "grade": photo.grade}
            own = [Reason(kind="overall", score=0 if is_bare else 0.5, **wording)]
        findings = [each for each in own if each.is_finding] if photo.verdict == "act" else []
        reasons = {"reasons": own, "ungraded": [each for each in findings if each.grade is None]}
        overall = header.overall_of(prediction)
        has_file = photo.sha256 and photo.width and photo.height
        return {
            "file_name": prediction.file_name.replace("\0", ""),
            "file": ("kept" if row.photos_kept else "expired") if has_file else "absent",
            "taken_after": row.taken_at if from_run and prediction.columns.get("time") else None,
            "taken_before": row.taken_at if from_run else None,
            "judgement": {
                "verdict": photo.verdict,
                "levels": overall.probs if overall else [],
                **{key: [x.model_dump(mode="json") for x in each] for key, each in reasons.items()},
            },
        }


def _is_hash(key: str | None) -> bool:
    """Tell whether an idempotency key is one that `depot load` made."""
    return re.fullmatch(r"[0-9a-f]{64}", key or "") is not None
