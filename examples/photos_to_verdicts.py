"""From a fleet's labelled photos to a verdict for each vehicle.

    python examples/photos_to_verdicts.py datasets/car_dirt

The folder is laid out as car_dirt is: dataset.yaml, and for each of `train` and `val` a folder of
photos, a table of each photo's grade and vehicle, and boxes on some of the photos. To try it in
seconds, with drawn cars and a model that learns next to nothing:

    ordinal-rcnn dataset synthesize --output drawn --boxed-share 0.3
    python examples/photos_to_verdicts.py drawn --config-file ordinal_rcnn_instant

Each `# %%` starts a cell, in editors that run scripts as notebooks.
"""

# %% What to run on. In a notebook, give parse_args a list, such as ["datasets/car_dirt"].
import argparse
from collections import Counter
from pathlib import Path

import ordinal_rcnn as orc

parser = argparse.ArgumentParser(description="From labelled photos to verdicts.")
parser.add_argument("data", type=Path)
parser.add_argument("--config-file", default="ordinal_rcnn_vehicles")
parser.add_argument("--output", type=Path, default=Path("output/example"))
args = parser.parse_args()
spec = args.data / "dataset.yaml"

# %% Train on the boxes and the photos' grades together. A second run resumes the first.
print(f"Training into {args.output / 'model'}", flush=True)
run = orc.train(
    config_file=args.config_file, dataset=spec, output=args.output / "model", resume=True
)

# %% Predict on vehicles that the model has not seen.
predictions = orc.predict(
    weights=run.weights, input=args.data / "val", output=args.output
).predictions

# %% See how well its grades agree with the labels.
scores = orc.evaluate(spec, "val", predictions, output=args.output / "report")
print("QWK of the photos' grades:", scores["overall"]["QWK"])

# %% Wash a vehicle if any of its photos is more likely than not to be moderate or worse.
policy = {"rules": [{"overall_at_least": "moderate", "min_score": 0.5}]}
result = orc.decide(
    predictions, policy, manifest=args.data / "val_photos.csv", output=args.output / "verdicts"
)
print("Verdicts:", dict(Counter(result.verdicts.values())))
print(f"Open {args.output / 'verdicts/decisions.html'} and {args.output / 'report/report.html'}.")
