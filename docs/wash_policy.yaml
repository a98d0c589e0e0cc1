# An example policy for `ordinal-rcnn decide`, on the grades light < moderate < heavy.
# docs/decisions.md describes every key.
min_photos: 1
# views: [front, rear, left, right]  # if a manifest or the uploads name each photo's view
rules:
  - {overall_at_least: moderate, min_score: 0.5}
  - {grade_at_least: heavy, min_score: 0.5, min_area: 0.01}
