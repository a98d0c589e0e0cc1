# Staff's grades from `ordinal-rcnn depot export`, which may replace this file.
name: depot
format: csv
grades: [light, moderate, heavy]
clean: [clean]
splits:
  train: {annotations: train.csv, images: photos}
  val: {annotations: val.csv, images: photos}
