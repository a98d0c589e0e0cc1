# Label Studio's JSON export, with a per-region Choices control named `grade`.
name: fleet
format: label_studio
grades: [light, moderate, heavy]
ungraded: [cannot tell]
manifest: photos.csv  # file_name, vehicle, site
splits:
  train: {annotations: train.json, images: photos}
  val: {annotations: val.json, images: photos}
