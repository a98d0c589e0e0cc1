# Synthetic dirt from `ordinal-rcnn dataset synthesize`, which may replace this file.
name: synthetic
format: coco
grades: [light, moderate, heavy]
classes: [mud, dust]
grade_from: {attribute: grade}
manifest: photos.csv
splits:
  train: {annotations: train/annotations.json, images: train}
  val: {annotations: val/annotations.json, images: val}
