# From `ordinal-rcnn dataset split`. Edit the original dataset.
name: synthetic
format: coco
grades: [light, moderate, heavy]
clean: [clean]
classes: [mud, dust, droppings]
vehicle_folders: false
splits:
  train:
  - {annotations: train.json, images: ../data/train}
  - {annotations: train.photos.json, images: ../data/train}
  - {annotations: train.2.json, images: ../data/val}
  - {annotations: train.2.photos.json, images: ../data/val}
  val:
  - {annotations: val.json, images: ../data/val}
  - {annotations: val.photos.json, images: ../data/val}
  test:
  - {annotations: test.json, images: ../data/train}
  - {annotations: test.photos.json, images: ../data/train}
  - {annotations: test.2.json, images: ../data/val}
  - {annotations: test.2.photos.json, images: ../data/val}
subject:
- {annotations: ../data/train_subject.json, images: ../data/train, format: coco, encoding: utf-8-sig}
- {annotations: ../data/val_subject.json, images: ../data/val, format: coco, encoding: utf-8-sig}
unlabelled: [../data/unlabelled]
