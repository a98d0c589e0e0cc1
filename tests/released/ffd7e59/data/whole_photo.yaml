name: whole_photo
format: csv
grades: [light, moderate, heavy]
manifest: photos.csv
splits:
  train: {annotations: train.csv, images: train}
  val: {annotations: val.csv, images: val}
