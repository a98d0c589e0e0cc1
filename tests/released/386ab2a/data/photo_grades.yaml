name: photo_grades
format: csv
grades: [light, moderate, heavy]
clean: [clean]
splits:
  train: {annotations: train_photos.csv, images: train}
  val: {annotations: val_photos.csv, images: val}
