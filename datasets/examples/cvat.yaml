# Two CVAT tasks, exported as "CVAT for images 1.1". The grade is a select attribute.
name: fleet
format: cvat
grades: [light, moderate, heavy]
grade_from: {attribute: severity}
group: '^(\w+)-'  # van7-front.jpg shows van7
splits:
  train: {annotations: train/annotations.xml, images: train/images}
  val: {annotations: val/annotations.xml, images: val/images}
