"""Sentences in place of labels: a text encoder says how far each photo is along the scale."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from PIL import Image

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"

# Short sentences that differ in few words rank better than detailed ones.
_DIRT = {
    0: ("spotless car", "spotless car paint", "a shiny car"),
    1: ("a slightly dirty car", "slightly dusty car paint"),
    2: ("a dirty car", "a dusty car"),
    3: ("an extremely dirty car", "extremely dirty car paint", "a very dirty car"),
}
_VEHICLES = (
    *("a photo of a car", "a photo of a van", "a photo of a truck", "a photo of a bus"),
    *("a close-up of a car's bodywork", "a photo of a car's wheel", "a car's windshield"),
    *("a car's interior", "a close-up of dirt on car paint", "bird droppings on a car"),
)
_OTHER_SCENES = (
    *("a photo of a person", "a photo of a document", "a receipt", "a screenshot", "a drawing"),
    *("a photo of a room", "a photo of furniture", "a photo of a building", "a landscape"),
    *("a photo of an animal", "a photo of food", "a photo of a plant"),
    *("a photo of the floor", "a photo of the sky"),
)

Sentences = Mapping[int, Sequence[str]]
"""The sentences for each of two or more levels."""


class Encoder(Protocol):
    """Embeds photos and sentences in one space, as unit vectors."""

    def photo(self, image: Image.Image) -> np.ndarray: ...

    def sentences(self, texts: Sequence[str]) -> np.ndarray: ...


def word_scores(embeddings: np.ndarray, encoder: Encoder, sentences: Sentences) -> np.ndarray:
    """Return (N,) scores that rise with the level. With no `sentences`, it is dirt on vehicles."""
    sentences = sentences or _DIRT
    levels = np.array(list(sentences))
    means = np.stack([encoder.sentences(texts).mean(0) for texts in sentences.values()])
    return embeddings @ ((levels - levels.mean()) @ means)


def shows_something_else(
    embeddings: np.ndarray, encoder: Encoder, sentences: Sentences
) -> np.ndarray:
    """Return a mask of the photos that another scene describes better than any of the scale's."""
    own = [text for texts in (sentences or _DIRT).values() for text in texts]
    if not sentences:
        own += _VEHICLES
    own_fit, other_fit = (
        (embeddings @ encoder.sentences(texts).T).max(1) for texts in (own, _OTHER_SCENES)
    )
    return other_fit > own_fit
