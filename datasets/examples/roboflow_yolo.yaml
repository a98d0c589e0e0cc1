# Roboflow's YOLO export, with flat classes such as heavy-mud.
name: fleet
format: yolo
grades: [light, moderate, heavy]
grade_from: {class_name: "{grade}-{class}"}
splits:
  train: {annotations: train/labels, images: train/images}
  val: {annotations: valid/labels, images: valid/images}
