# One grade for each photo: train/light/a.jpg, train/heavy/b.jpg and so on.
name: interiors
format: folders
grades: [light, moderate, heavy]
splits:
  train: {images: train}
  val: {images: val}
