"""What averaging each box's grade probabilities with those of the mirrored photo would gain.

    python benchmarks/flipped_grades.py model_final.pth --dataset palm_ripeness \
        --predictions predictions.json

The predictions must be that checkpoint's. The boxes stay; a second pass would double the time.
"""

import numpy as np
from inference_common import make_parser, print_table
from PIL import ImageOps

from ordinal_rcnn import Predictions, evaluate, load_predictor
from ordinal_rcnn.core.grades import decode
from ordinal_rcnn.core.photos import read_photo
from ordinal_rcnn.report.figure_text import format_estimate


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--predictions", required=True)
    args = parser.parse_args()
    predictor = load_predictor(args.weights, threads=args.threads)
    card, averaged = predictor.card, Predictions.load(args.predictions)
    for photo in (photo for photo in averaged.images if photo.detections):
        mirrored = ImageOps.mirror(read_photo(averaged.root / photo.file_name).image)
        boxes = np.array([found.bbox for found in photo.detections])
        boxes[:, 0] = photo.width - boxes[:, 0] - boxes[:, 2]
        classes = [card.classes.index(found.class_name) for found in photo.detections]
        probs = np.array([found.grade_probs for found in photo.detections])
        probs = (probs + predictor.grade(mirrored, boxes, classes)) / 2
        for found, grade in zip(photo.detections, decode(probs, card.decoder), strict=True):
            found.grade, found.grade_name = int(grade), None

    gains = evaluate(args.dataset, args.split, averaged, against=args.predictions)["against"]
    names = ("gAP", "MAE")
    print_table(names, [[format_estimate(x, gains["difference"][x], signed=True) for x in names]])


if __name__ == "__main__":
    main()
