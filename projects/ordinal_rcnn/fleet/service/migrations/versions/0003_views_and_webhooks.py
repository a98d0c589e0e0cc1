"""A policy's views, settled doubts, rentals' numbers, links, and the webhook's deliveries."""

import re

import sqlalchemy as sa
from alembic import op

from ordinal_rcnn.fleet.phrases import Phrase
from ordinal_rcnn.structures.vehicles import name_key

revision = "0003"
down_revision = "0002"

_GRADE = "(?P<grade>clean|light|moderate|heavy)"
_SHARE = r"(?P<share>under 1%|[\d.]+%)"
_PATTERNS = {
    "{dirt}, but off the vehicle": "(?P<dirt>.+), but off the vehicle",
    "{dirt} on {share} of the vehicle": f"(?P<dirt>.+) on {_SHARE} of the vehicle",
    "{dirt} on {share} of the photo": f"(?P<dirt>.+) on {_SHARE} of the photo",
    "Possibly {dirt}": "possibly (?P<dirt>.+)",
    "Nothing worse than {dirt}": "nothing worse than (?P<dirt>.+)",
    "{grade}, as graded by staff": f"{_GRADE}, as graded by staff",
    "{grade} overall": f"{_GRADE} overall",
    "{grade} {what}": f"{_GRADE} (?P<what>.+)",
    "{what}": "(?P<what>mud|dust|droppings|water marks|dirt|findings)",
}
"""The templates of the findings that were stored as plain English, each with its pattern."""


def upgrade() -> None:
    """Add the columns and the tables, and leave the list's lines to be derived again."""
    op.drop_column("vehicles", "words")  # it was plain text, and now keeps its template
    for table, column in (
        ("setups", sa.Column("views", sa.JSON, nullable=False, server_default="[]")),
        ("store", sa.Column("webhook_seen_at", sa.DateTime)),
        ("vehicles", sa.Column("words", sa.JSON, nullable=False, server_default='""')),
        ("vehicles", sa.Column("score", sa.Double, nullable=False, server_default="0")),
        ("inspections", sa.Column("rental_key", sa.Text)),
        ("inspections", sa.Column("retake_views", sa.JSON, nullable=False, server_default="[]")),
        ("photos", sa.Column("needs_wash", sa.Boolean)),
        ("photos", sa.Column("settled_after", sa.Integer)),
        ("photos", sa.Column("settled_at", sa.DateTime)),
    ):
        op.add_column(table, column)
    op.execute("UPDATE vehicles SET inspection_id = NULL")

    connection = op.get_bind()
    _add_templates(connection)
    rentals = connection.execute(sa.text("SELECT id, rental FROM inspections WHERE rental != ''"))
    if keys := [{"id": id_, "key": name_key(rental)} for id_, rental in rentals]:
        connection.execute(sa.text("UPDATE inspections SET rental_key = :key WHERE id = :id"), keys)
    op.create_index("ix_inspections_rental_key", "inspections", ["rental_key"])

    op.create_table(
        "link_generations",
        sa.Column("vehicle_hash", sa.Text, primary_key=True),
        sa.Column("generation", sa.Integer, nullable=False),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("vehicle_key", sa.Text, sa.ForeignKey("vehicles.key"), nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("made_at", sa.DateTime, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.DateTime, nullable=False),
    )
    op.create_index("ix_deliveries_order", "deliveries", ["vehicle_key", "number"])
    op.create_index("ix_deliveries_due_at", "deliveries", ["due_at"])


def _add_templates(connection: sa.Connection) -> None:
    """Give stored findings their templates, so that they can be translated. No word changes."""
    photos = sa.table(
        "photos", sa.column("inspection_id"), sa.column("number"), sa.column("judgement", sa.JSON)
    )
    for inspection_id, number, judgement in connection.execute(photos.select()).all():
        reasons = [
            x for key in ("reasons", "ungraded", "tolerated") for x in judgement.get(key, ())
        ]
        is_changed = False
        for reason in reasons:
            if (phrase := _parse(reason["words"])).places and phrase == reason["words"]:
                reason["words"], is_changed = phrase.dump(), True
        if is_changed:
            update = photos.update().filter_by(inspection_id=inspection_id, number=number)
            connection.execute(update.values(judgement=judgement))


def _parse(text: str) -> Phrase:
    for template, pattern in _PATTERNS.items():
        if found := re.fullmatch(pattern, text[:1].lower() + text[1:]):
            places = found.groupdict()
            if "dirt" in places:
                places["dirt"] = _parse(places["dirt"])
            if "share" in places:
                places["share"] = Phrase.load(places["share"].capitalize())
            return Phrase(template, **places)
    return Phrase.load(text)
