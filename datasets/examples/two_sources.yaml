# One split joined from two tools, which spell the grades differently.
name: fleet
format: coco
grades: [light, moderate, heavy]
aliases: {"1": light, "2": moderate, "3": heavy}
grade_from: {attribute: severity}
splits:
  train:
    - {annotations: north/annotations.json, images: north}
    - {annotations: south/boxes.csv, images: south, format: csv, grade_from: {attribute: level}}
  val: {annotations: harbour/annotations.json, images: harbour}
