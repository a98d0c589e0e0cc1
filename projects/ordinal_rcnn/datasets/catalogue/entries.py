"""What is known of each public dataset, from facts.yaml."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from ...structures.storage import read_yaml


class Entry(BaseModel):
    """What is known of one public dataset."""

    model_config = ConfigDict(extra="forbid")

    name: str
    title: str
    tier: int
    domain: str
    size: str
    grades: str
    task: str
    link: str
    download: str
    label_format: str
    splits: str
    preprocessing: str
    faults: str
    licence: str
    commercial: str
    concerns: str | None = None
    tested: Literal["real", "fixture"] | None = None


def entries() -> list[Entry]:
    """Return the catalogue, by tier."""
    return [Entry(**facts) for facts in read_yaml(Path(__file__).with_name("facts.yaml"))]
