# An example policy for `ordinal-rcnn decide`, with the names that `dataset synthesize` uses.
# docs/decisions.md describes every key.
min_photos: 1
min_brightness: 30
min_sharpness: 10
rules:
  - {grade_at_least: heavy, min_score: 0.5}
  - {class: mud, grade_at_least: moderate, min_score: 0.5, min_area: 0.01}
