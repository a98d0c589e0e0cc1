"""Inspections with their photos, their model and policy, and the work list."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    """Create the tables."""
    op.create_table(
        "setups",
        sa.Column("id", sa.Text, primary_key=True),
        *_optional(sa.Text, "model_file", "model_sha256"),
        *_required(sa.Text, "policy_file", "policy_sha256", "policy_text"),
        *_required(sa.JSON, "grades"),
        *_required(sa.Integer, "wash_level"),
    )
    op.create_table(
        "vehicles",
        sa.Column("key", sa.Text, primary_key=True),
        *_optional(sa.Text, "inspection_id"),
        *_required(sa.Text, "state", "site", "site_key", "note", "search"),
        *_required(sa.Integer, "grade"),
    )
    op.create_table(
        "inspections",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("vehicle_key", sa.Text, sa.ForeignKey("vehicles.key"), nullable=False),
        sa.Column("setup_id", sa.Text, sa.ForeignKey("setups.id"), nullable=False),
        sa.Column("idempotency_key", sa.Text, unique=True),
        *_required(sa.Text, "vehicle", "photos_sha256", "verdict", "reason", "state"),
        *_optional(sa.Text, "site", "rental", "phase"),
        *_required(sa.DateTime, "taken_at", "received_at"),
        *_optional(sa.DateTime, "washed_at"),
        *_required(sa.Boolean, "photos_kept"),
        *_required(sa.Integer, "shown"),
        *_required(sa.JSON, "reasons"),
        *_optional(sa.JSON, "comparison"),
    )
    op.create_table(
        "photos",
        sa.Column("inspection_id", sa.Text, sa.ForeignKey("inspections.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        *_optional(sa.Text, "sha256"),
        *_required(sa.Text, "verdict", "words", "advice"),
        *_required(sa.JSON, "entry", "marks"),
        *_optional(sa.Integer, "width", "height", "grade", "staff_level"),
        *_optional(sa.DateTime, "graded_at"),
    )
    op.create_index("ix_vehicles_state", "vehicles", ["state"])
    op.create_index("ix_inspections_history", "inspections", ["vehicle_key", "taken_at"])
    op.create_index("ix_inspections_expiry", "inspections", ["photos_kept", "received_at"])
    op.create_index("ix_photos_graded_at", "photos", ["graded_at"])


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]
