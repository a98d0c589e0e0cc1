# Synthetic dirt from `ordinal-rcnn dataset synthesize`, which may replace this file.
name: synthetic
format: coco
grades: [light, moderate, heavy]
clean: [clean]
classes: [mud, dust, droppings]
splits:
  train:
  - {annotations: train_boxes.json, images: train}
  - {format: csv, annotations: train_photos.csv, images: train}
  val:
  - {annotations: val_boxes.json, images: val}
  - {format: csv, annotations: val_photos.csv, images: val}
unlabelled: [unlabelled]
subject:
- {annotations: train_subject.json, images: train}
- {annotations: val_subject.json, images: val}
