"""From predictions and a policy to a verdict for each vehicle.

`verdicts.decide_batch` is the way in. `vehicles` gathers the photos, `rules` and `usable` judge
them, and `reasons` words the result. `against_labels` sets verdicts against labels.
"""
