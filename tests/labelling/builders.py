"""Photos whose redness is their level, and an encoder that sees only colour."""

import csv

import numpy as np
from PIL import Image

from ordinal_rcnn import label

LEVELS = ["clean", "light", "moderate", "heavy"]
GREEN = (40, 200, 40)


class ColourEncoder:
    """Red is dirt, and green is any other scene."""

    def __init__(self, *_):
        pass

    def photo(self, image):
        red, green, blue = np.asarray(image).mean((0, 1)) / 255
        return unit([1, red - blue, 8 * max(green - max(red, blue), 0)])

    def sentences(self, texts):
        def embed(text):
            if not any(word in text for word in ("car", "van", "truck", "bus", "fruit")):
                return unit([0.3, 0, 1])
            words = {"extremely": 0.6, "very": 0.6, "red": 0.6, "slightly": -0.2, "dirty": 0.2}
            words |= {"spotless": -0.6, "shiny": -0.6, "blue": -0.6}
            return unit([1, next((x for word, x in words.items() if word in text), 0), 0])

        return np.array([embed(text) for text in texts])


def unit(vector):
    return np.array(vector) / np.linalg.norm(vector)


def draw(path, level, seed, colour=None):
    colour = colour or (60 + 45 * level, 100, 195 - 45 * level)
    grain = np.random.default_rng([level, seed]).normal(0, 30, (36, 48, 1))
    image = Image.fromarray((colour + grain).clip(0, 255).astype(np.uint8))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.resize((128, 96), Image.Resampling.NEAREST).save(path)
    return path


def draw_pile(folder, count=6):
    """Draw `count` photos of each level, named as in `heavy_3.png`."""
    for level, name in enumerate(LEVELS):
        for number in range(count):
            draw(folder / f"{name}_{number}.png", level, number)
    return folder


def true_grade(name):
    return name.rpartition("/")[2].partition("_")[0]


def write_grades(path, grades):
    """Write a table of a mapping's grades, or of some photos' true ones."""
    pairs = grades.items() if isinstance(grades, dict) else ((x, true_grade(x)) for x in grades)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("file_name", "grade"), *pairs])
    return path


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def saved_grades(output):
    return {row["file_name"]: row["grade"] for row in read_rows(output / "grades.csv")}


def start(photos, **flags):
    """Make the first run, into the folder `out` beside the photos."""
    return label(input=photos, output=photos.parent / "out", **{"grades": LEVELS[1:]} | flags)


def grade(result, grades):
    """Run again with more grades."""
    table = write_grades(result.output.parent / "new.csv", grades)
    return label(output=result.output, labels=table)
