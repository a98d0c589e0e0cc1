"""From predicted photos to the rows of an inspection, for uploads and for `depot load` alike."""

import hashlib
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from PIL import ExifTags, Image

from ...structures.copies import bucket
from ...structures.photo_prediction import PhotoPrediction
from ...structures.predictions import ModelInfo
from ...structures.storage import PathLike, as_path, read_text, sha256
from ...structures.vehicles import name_key
from ..phrases import WITH_TEMPLATES
from ..policy import Policy
from ..record import Standard, judge
from ..runs import end_of
from ..verdicts import decide_photo
from .database import Inspection, Setup, StoredPhoto
from .store import Store

Period = tuple[datetime, datetime]
"""The earliest and the latest that a photo was taken."""

_MAX_HOURS_BEHIND_UTC = 12
_WITHOUT_REGIONS = {key: {"__all__": {"regions"}} for key in ("reasons", "ungraded")}


class Recorder:
    """Makes the rows of one model's and policy's inspections, for `Store.add`."""

    def __init__(self, store: Store, policy: Policy, policy_path: PathLike) -> None:
        self.store, self.policy = store, policy
        model, standard = policy.header.model or ModelInfo(), Standard.of(policy)
        columns = {
            "model_file": model.file,
            "model_sha256": model.sha256,
            "policy_file": as_path(policy_path).name,
            "policy_sha256": sha256(policy_path),
            "policy_text": read_text(policy_path),
            "grades": policy.grades,
            "wash_level": standard.wash_level,
        }
        self.setup = Setup(
            id=hash_json(columns),
            min_photos=standard.min_photos,
            views=list(standard.views),
            **columns,
        )
        store.add_setup(self.setup)

    def begin(
        self, vehicle: str, site: str | None, rental: str | None, phase: str | None
    ) -> Inspection:
        """Return an inspection with no photos yet. Its id and time say where their files go."""
        now, key = datetime.now(UTC), name_key(vehicle)
        return Inspection(
            id=self.store.new_id(key),
            setup_id=self.setup.id,
            vehicle_key=key,
            vehicle=vehicle,
            site=site,
            rental=rental,
            phase=phase,
            columns={},
            from_run=False,
            is_history=False,
            received_at=now,
            taken_at=now,
            may_expire=True,
        )

    def photo_row(
        self, number: int, photo: PhotoPrediction, digest: str | None, periods: Sequence[Period]
    ) -> StoredPhoto:
        """Return the row of a photo whose file is not stored yet.

        Args:
            periods: when it was taken, by each source that says so.
        """
        is_read, decision = photo.error is None, decide_photo(photo, self.policy)
        return StoredPhoto(
            number=number,
            file_name=photo.file_name.replace("\0", ""),  # PostgreSQL refuses NUL
            file="absent",
            sha256=digest,
            fingerprint=photo.fingerprint,
            bucket=bucket(photo.fingerprint) if photo.fingerprint else None,
            entry=photo.model_dump(mode="json", by_alias=True),
            width=photo.width if is_read else None,
            height=photo.height if is_read else None,
            view=photo.columns.get("view", "").replace("\0", ""),
            taken_after=min((earliest for earliest, _ in periods), default=None),
            taken_before=max((latest for _, latest in periods), default=None),
            held_elsewhere=False,
            judgement=judge(photo, self.policy).model_dump(
                mode="json", exclude=_WITHOUT_REGIONS, context=WITH_TEMPLATES
            ),
            boxes=[[list(box), grade] for box, grade in decision.boxes],
            areas=[list(area) for area in decision.areas_on(photo)],
        )


def exif_periods(content: bytes) -> list[Period]:
    """Return when a photo that has been read was taken, if its EXIF data say."""
    with suppress(Exception), Image.open(io.BytesIO(content)) as image:  # EXIF is often damaged
        if "exif" not in image.info:  # for a PNG, Pillow would decode the pixels to look further
            return []
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        time = datetime.strptime(tags[ExifTags.Base.DateTimeOriginal][:19], "%Y:%m:%d %H:%M:%S")
        if offset := tags.get(ExifTags.Base.OffsetTimeOriginal, "").strip("\0 :"):
            time = datetime.fromisoformat(time.isoformat() + offset).astimezone(UTC)
            return [(time, end_of(time))]
        # With no zone it is probably in this machine's, but it may be in any.
        return [
            (time.astimezone(), time.replace(tzinfo=UTC) + timedelta(hours=_MAX_HOURS_BEHIND_UTC))
        ]
    return []


def hash_photo_set(hashes: Sequence[str | None]) -> str:
    """Hash a set of photos, given each one's hash."""
    return hash_json(*sorted(map(str, hashes)))


def hash_json(*values: object) -> str:
    """Hash some plain values."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
