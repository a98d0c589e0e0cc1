# The catalogue of public datasets, which `dataset list` prints.
# An entry with `load` is a built-in name; `BuiltinDataset` in builtin.py describes that section.

car_dirt:
  title: Car dirt (Roboflow photos, model-labelled grades)
  tier: 1
  domain: dirt on vehicles
  size: 719 photos, 232 boxes
  grades: 3 per box and per photo, model-labelled
  task: >-
    Find droppings, dust and mud, and grade each box, and the whole photo, light < moderate <
    heavy. A photo may also be clean.
  link: https://universe.roboflow.com/fall-on7ds/dirt-car-450x3
  download: >-
    Check out three public repositories and run `python tools/build_benchmark.py car_dirt`, as
    datasets/splits/README.md describes.
  label_format: >-
    `{split}_photos.csv` grades every photo, and `{split}_boxes.json` (COCO) holds the photos with
    boxes and the clean ones. The publishers drew the boxes. Every grade, and each box's class, is
    model-labelled.
  splits: This project's `train` (544 photos) and `val` (175), divided by vehicle or likeness.
  preprocessing: >-
    One copy of each photo, turned upright, at 512 px at most. The columns `vehicle` and `source`
    serve for grouping and slicing.
  faults: >-
    Most dirty photos are stock close-ups and most clean ones are inspection photos, so a model can
    score by telling the sources apart: report metrics by `source`, and among dirty photos. Boxes
    are loose and not exhaustive, and `val` has only 49, so use AP50.
  licence: CC BY 4.0, in doubt
  commercial: >-
    No. The publishers state CC BY 4.0, but many photos are stock previews, which that licence can
    hardly cover. Use it for measuring, and publish no pictures or weights made from it.
  tested_on: real files
  load:
    spec: {format: coco, grades: [light, moderate, heavy], clean: clean}
    splits:
      train: [[train_boxes.json, train]]
      val: [[val_boxes.json, val]]
      test: [[test_boxes.json, test]]
    photo_table: "{}_photos.csv"

car_damage:
  title: Car damage (Roboflow)
  tier: 1
  domain: vehicle damage
  size: 1,214 photos, 2,639 boxes
  grades: 3 per box
  task: Find broken parts, dents and scratches, and grade each minor < moderate < severe.
  link: https://github.com/heliyahasani/lensor_case_study
  download: >-
    Check out that repository and run `python tools/build_benchmark.py car_damage`, as
    datasets/splits/README.md describes.
  label_format: >-
    COCO, as `_annotations.coco.json` beside each split's photos, with categories named
    `{grade}-{class}`.
  splits: >-
    This project's `train` (1,066 photos) and `val` (148), divided by vehicle, because the published
    splits share vehicles. Folders named `valid` and `test` are read too.
  preprocessing: >-
    The publisher resized the photos to 640x640 and made about three augmented copies of each
    training photo. The vehicle is the name's first seven digits, or a run of ten.
  faults: >-
    About 40% of boxes are under 16 px, 78% are minor, and grade rises with box size, so compare
    with a grader that sees size alone. A third of the names give no vehicle, and some turntable
    cars recur from another side. Number plates are visible.
  licence: CC BY 4.0
  commercial: Yes, with credit. The licence is stated in the label files, which name no author.
  tested_on: real files
  load:
    spec:
      format: coco
      classes: [broken, dent, scratch]
      grades: [minor, moderate, severe]
      grade_from: {class_name: "{grade}-{class}"}
      # The hash after ".rf." can hold ten digits too.
      group: ['^(\d{7})-', '(?<!\d)(\d{10})(?!\d).*\.rf\.']
    splits:
      train: [[train/_annotations.coco.json, train]]
      val: [[valid/_annotations.coco.json, valid], [val/_annotations.coco.json, val]]
      test: [[test/_annotations.coco.json, test]]

palm_ripeness:
  title: Oil-palm ripeness (Roboflow)
  tier: 1
  domain: fruit ripeness
  size: 1,300 photos, 2,540 boxes
  grades: 4 per box
  task: Find bunches and grade each mentah < kurang masak < masak < terlalu masak.
  link: https://universe.roboflow.com/zah/palm-oil-33
  download: >-
    Check out a public copy of version 2 and run `python tools/build_benchmark.py palm_ripeness`,
    as datasets/splits/README.md describes.
  label_format: YOLO; the class name is the grade, and some rows are polygons.
  splits: >-
    This project's `train` (975 photos) and `val` (325), which hold every fourth frame at 320x320,
    divided by video. Roboflow's YOLOv8 export is read as it is too, but its splits share videos.
  preprocessing: Polygons become boxes. The video is the name up to `_mp4`.
  faults: Class ids are alphabetical, not in order of ripeness. The paths in `data.yaml` are wrong.
  licence: CC BY 4.0
  commercial: Yes, with credit to the Roboflow workspace zah.
  tested_on: real files
  load:
    spec:
      format: yolo
      classes: bunch
      grades: [mentah, kurang masak, masak, terlalu masak]
      grade_from: {class_name: "{grade}"}
      group: ^(.+?)_mp4
    splits:
      train: [[train/labels, train/images]]
      val: [[valid/labels, valid/images], [val/labels, val/images]]
      test: [[test/labels, test/images]]

laboro_tomato:
  title: Laboro Tomato
  tier: 1
  domain: fruit ripeness
  size: 804 photos, about 9,800 boxes
  grades: 3 per box
  task: >-
    Find normal (`b`) and cherry (`l`) tomatoes, and grade each green < half_ripened <
    fully_ripened.
  link: https://github.com/laboroai/LaboroTomato
  download: Unpack http://assets.laboro.ai.s3.amazonaws.com/laborotomato/laboro_tomato.zip.
  label_format: COCO with masks, in `annotations/{train,test}.json`.
  splits: The publisher's `train` (643 photos) and `test` (161).
  preprocessing: Category names such as `b_green` are divided into class and grade.
  faults: >-
    Categories are numbered from ripe to green. Photos are 12 megapixels, some with an EXIF
    rotation. Published object counts disagree.
  licence: CC BY-NC-SA 4.0
  commercial: No, unless Laboro agrees.
  tested_on: fixture only
  load:
    spec:
      format: coco
      classes: [b, l]
      grades: [green, half_ripened, fully_ripened]
      grade_from: {class_name: "{class}_{grade}"}
    splits: {train: [[annotations/train.json, train]], test: [[annotations/test.json, test]]}

tomatod:
  title: tomatOD
  tier: 1
  domain: fruit ripeness
  size: 277 photos, 2,418 boxes
  grades: 3 per box
  task: Find tomatoes and grade each unripe < semi-ripe < fully-ripe.
  link: https://github.com/up2metric/tomatOD
  download: >-
    Unpack `tomatOD_images.zip` and `tomatOD_annotations.zip`, from
    https://datasets-u2m.s3.eu-west-3.amazonaws.com, into `tomatod/`.
  label_format: COCO; the category is the grade.
  splits: The publisher's `train` (222 photos) and `test` (55), which some copies call `val`.
  preprocessing: None.
  faults: >-
    Small, and two thirds unripe. The test file lists all three names under one category, as
    Dataset Ninja's converter shows, so the names are taken from the training file.
  licence: CC BY-NC-SA 4.0
  commercial: No.
  tested_on: fixture only
  load:
    spec:
      format: coco
      classes: tomato
      grades: [unripe, semi-ripe, fully-ripe]
      aliases:
        {semi ripe: semi-ripe, semi_ripe: semi-ripe, fully ripe: fully-ripe, fully_ripe: fully-ripe}
      grade_from: {class_name: "{grade}"}
    splits:
      train:
        - [tomatOD_annotations/tomatOD_train.json, tomatOD_images/train]
        - [tomatOD_annotations/tomatOD_train.json, tomatOD_images/val]
      test:
        - [tomatOD_annotations/tomatOD_test.json, tomatOD_images/test]
        - [tomatOD_annotations/tomatOD_test.json, tomatOD_images/val]
        - [tomatOD_annotations/tomatOD_val.json, tomatOD_images/val]
    archive_folder: tomatOD
    reader: read_tomatod

xbd:
  title: xBD (xView2)
  tier: 1
  domain: building damage from satellites
  size: 850,736 buildings
  grades: 4 per box
  task: Find buildings and grade each no-damage < minor-damage < major-damage < destroyed.
  link: https://xview2.org
  download: Register, and unpack the train (7.8 GB) and test (2.6 GB) archives into `xbd/`.
  label_format: A JSON file for each 1024x1024 tile, with a WKT polygon for each building.
  splits: The publisher's `train` and `test`, and `tier3` and `holdout` (`hold/`) if on disk.
  preprocessing: >-
    Only post-disaster tiles are read. Polygons become boxes, `un-classified` is ungraded, and the
    column `disaster` serves for slicing.
  faults: >-
    Footprints were drawn on the earlier image and can be offset. A tile may hold more than COCO's
    100 detections. Scores from one image are not comparable with the leaderboard's, from two.
  licence: CC BY-NC-SA 4.0
  commercial: No.
  tested_on: fixture only
  load:
    spec:
      format: coco
      classes: building
      grades: [no-damage, minor-damage, major-damage, destroyed]
      ungraded: un-classified
      grade_from: {attribute: subtype}
    splits:
      train: [[train/labels, train/images]]
      test: [[test/labels, test/images]]
      tier3: [[tier3/labels, tier3/images]]
      holdout: [[hold/labels, hold/images]]
    archive_folder: xBD
    reader: read_xbd

woodscape_soiling:
  title: WoodScape soiling
  tier: 1
  domain: dirt on a car's camera lens
  size: 5,000 photos
  grades: 3 per pixel
  task: Find soiling and grade it transparent < semi-transparent < opaque.
  link: https://github.com/valeoai/WoodScape
  download: Unpack `soiling_dataset`, from the Drive folder that the README links to.
  label_format: PNG masks with levels 0 to 3, in `{train,test}/gtLabels` or `gt_labels`.
  splits: >-
    The publisher's `train` and `test`. A copy with no split is divided into `train` and `val`
    (a fifth) in runs of 100 frames.
  preprocessing: >-
    Each connected patch of any level becomes one box, graded by the median of its pixels' levels,
    rounded down. One box for each level would give nested rings. Specks under 16 px are left
    out. Every mask is decoded at each load; `dataset export` saves the result.
  faults: >-
    The dirt is on the lens, not the body. Runs of 7 to 9 like frames cross the official split,
    and a later review (filipberanek/woodscape_revision) marks 811 masks as plainly wrong.
  licence: proprietary
  commercial: No.
  tested_on: fixture only
  load:
    spec: {format: coco, classes: soiling, grades: [transparent, semi-transparent, opaque]}
    splits:
      train: [[train/gtLabels, train/rgbImages], [gt_labels, rgb_images]]
      val: [[gt_labels, rgb_images]]
      test: [[test/gtLabels, test/rgbImages]]
    archive_folder: soiling_dataset
    reader: read_woodscape
    bin_edges: [2, 3]

kitti:
  title: KITTI occlusion
  tier: 1
  domain: road scenes
  size: 7,481 labelled photos
  grades: 3 per box
  task: Find vehicles and people, and grade how far each is hidden.
  link: https://www.cvlibs.net/datasets/kitti
  download: Register, and download the 2D object images and labels.
  label_format: A text file for each photo, with 15 columns; the third is the occlusion.
  splits: Test labels are withheld. Divide the rest by drive.
  preprocessing: Convert to CSV. Occlusion 3 means unknown, so list it under `ungraded`.
  faults: Occlusion is not severity. `DontCare` rows mark regions to ignore.
  licence: CC BY-NC-SA 3.0
  commercial: No.

leaf_severity:
  title: Coffee leaf severity (BRACOL)
  tier: 2
  domain: leaf disease
  size: 1,685 photos
  grades: 4 per photo, and healthy
  task: >-
    Grade the disease on a coffee leaf very_low < low < high < very_high. `healthy` is the clean
    level. The authors report 86.51% accuracy over the five levels.
  link: https://github.com/esgario/lara2018
  download: >-
    Check out that repository and run `python tools/build_benchmark.py leaf_severity`, as
    datasets/splits/README.md describes.
  label_format: "`{split}_photos.csv` has the authors' grade for every photo. There are no boxes."
  splits: >-
    The authors' first fold: `train` (1,180 photos), `val` (253) and `test` (252). Tune on `val`,
    and keep `test` for the comparison with their paper.
  preprocessing: Each photo shows one leaf on white, and is shrunk to 512x256.
  faults: >-
    55% of the photos are very_low, and `val` has only 8 that are very_high. The split is random by
    photo and a few leaves were photographed twice, so `dataset check` reports a leak. Splitting
    again would lose the comparison with the paper.
  licence: MIT
  commercial: >-
    Yes, with the repository's licence notice. The photos and grades are the work of Esgario,
    Krohling and Ventura: "Deep learning for classification and severity estimation of coffee leaf
    biotic stress", Computers and Electronics in Agriculture 169, 105162, 2020.
  tested_on: real files
  load:
    spec: {format: csv, grades: [very_low, low, high, very_high], clean: healthy}
    splits:
      train: [[train_photos.csv, train]]
      val: [[val_photos.csv, val]]
      test: [[test_photos.csv, test]]

car_damage_severity:
  title: Car Damage Severity
  tier: 2
  domain: vehicle damage
  size: 1,631 photos
  grades: 3 per photo
  task: Grade a photo of a damaged car minor < moderate < severe.
  link: https://www.kaggle.com/datasets/prajwalbhamere/car-damage-severity-dataset
  download: Unpack `data3a` from Kaggle.
  label_format: A folder for each grade.
  splits: The publisher's `train` (1,383 photos) and `val` (248).
  preprocessing: None.
  faults: >-
    No rubric is known. Duplicates and conflicting grades have been reported in a pool that
    includes it, so run `dataset check`.
  licence: unconfirmed
  commercial: Unconfirmed.
  tested_on: fixture only
  load:
    spec:
      format: folders
      classes: damage
      grades: [minor, moderate, severe]
      aliases: {01-minor: minor, 02-moderate: moderate, 03-severe: severe}
    splits: {train: [[training, training]], val: [[validation, validation]]}
    archive_folder: data3a

aptos:
  title: APTOS 2019
  tier: 2
  domain: retina photos
  size: 3,662 labelled photos
  grades: 5 per photo
  task: Grade diabetic retinopathy; the competition was scored by QWK.
  link: https://www.kaggle.com/c/aptos2019-blindness-detection
  download: Run `kaggle competitions download -c aptos2019-blindness-detection`; unpack as `aptos/`.
  label_format: "`train.csv`, with `id_code` and `diagnosis`."
  splits: Test labels are withheld, so a fifth of the photos are `val`.
  preprocessing: None.
  faults: No patient id, so two eyes of one person may be divided. Duplicates are said to occur.
  licence: competition rules
  commercial: Unconfirmed; assume not.
  concerns: &medical >-
    These are patients' photos, and the download does not show what they consented to. They come
    from few clinics and cameras, so a score says little about other people. Use them to compare
    methods, never to diagnose.
  tested_on: fixture only
  load:
    spec:
      format: csv
      classes: retina
      grades: &retinopathy [no retinopathy, mild, moderate, severe, proliferative]
      aliases: &codes {0: no retinopathy, 1: mild, 2: moderate, 3: severe, 4: proliferative}
      columns: {file_name: id_code}
      grade_from: {attribute: diagnosis}
    splits: {train: [[train.csv, train_images]], val: [[train.csv, train_images]]}
    archive_folder: aptos2019-blindness-detection
    reader: read_aptos

eyepacs:
  title: EyePACS
  tier: 2
  domain: retina photos
  size: 88,702 photos
  grades: 5 per photo
  task: Grade diabetic retinopathy.
  link: https://www.kaggle.com/c/diabetic-retinopathy-detection
  download: >-
    Unpack the competition's files as `eyepacs/`, and add `retinopathy_solution.csv` from its forum.
  label_format: "`trainLabels.csv` and `retinopathy_solution.csv`, with `image` and `level`."
  splits: >-
    `train` (35,126), the public test photos as `val` (10,906) and the private ones as `test`
    (42,670). A patient's two eyes are one group.
  preprocessing: None.
  faults: Always answering the lowest grade is right for 73.5% of `train`. Some files are corrupt.
  licence: competition rules
  commercial: Unconfirmed; assume not.
  concerns: *medical
  tested_on: fixture only
  load:
    spec:
      format: csv
      classes: retina
      grades: *retinopathy
      aliases: *codes
      columns: {file_name: image}
      grade_from: {attribute: level}
      group: ^(\d+)_
    splits:
      train: [[trainLabels.csv, train]]
      val: [[retinopathy_solution.csv, test]]
      test: [[retinopathy_solution.csv, test]]
    archive_folder: diabetic-retinopathy-detection
    reader: read_eyepacs

acne04:
  title: ACNE04
  tier: 2
  domain: skin photos
  size: 1,457 photos, 18,983 boxes
  grades: 4 per photo
  task: Count lesions and grade a face's acne.
  link: https://github.com/xpwu95/LDL
  download: Follow the Drive or Baidu link in the README.
  label_format: VOC boxes of one class, and lists of photo, grade and count.
  splits: Five published folds.
  preprocessing: Convert a list to CSV, and grade whole photos.
  faults: The grade is a binning of the count; a single lesion has none.
  licence: academic use
  commercial: Only with the author's consent.
  concerns: *medical

utkface:
  title: UTKFace
  tier: 2
  domain: faces
  size: over 20,000 photos
  grades: 8 per photo, a binning of age
  task: Place a face in an age band.
  link: https://susanqq.github.io/UTKFace
  download: Unpack the cropped (107 MB) or the uncropped (1.3 GB) photos into `utkface/`.
  label_format: The age is the first field of the file name.
  splits: None is published, so a fifth of the photos are `val`.
  preprocessing: The bands are ours, and start at 0, 3, 13, 20, 30, 40, 50 and 60.
  faults: A model estimated the ages before a person checked them. There is no person id.
  licence: non-commercial research
  commercial: No.
  concerns: &faces >-
    Faces identify people, children among them, who are not known to have agreed to this use.
    Ages and origins are unevenly covered, and errors will differ between groups. Use them to
    compare methods, and publish no pictures from them.
  tested_on: fixture only
  load:
    spec:
      format: folders
      classes: face
      grades: [0-2, 3-12, 13-19, 20-29, 30-39, 40-49, 50-59, 60+]
    splits: {train: [[., .]], val: [[., .]]}
    archive_folder: UTKFace
    reader: read_utkface
    bin_edges: [3, 13, 20, 30, 40, 50, 60]

morph2:
  title: MORPH II
  tier: 2
  domain: faces
  size: about 55,000 photos
  grades: 5 per photo, a binning of age
  task: Place a face in an age band.
  link: https://www.faceaginggroup.com/morph
  download: Apply for a licence; put `morph_2008_nonCommercial.csv` and the photos in `morph2/`.
  label_format: A CSV with `id_num`, `age` and `photo`.
  splits: A fifth of the people are `val`.
  preprocessing: The bands are ours, and start at 16, 20, 30, 40 and 50.
  faults: >-
    Birth dates are said to be inconsistent. The split files of the CORAL paper hold shifted ages
    and are not read.
  licence: by application
  commercial: Under a separate licence; terms unconfirmed.
  concerns: >-
    These are photos taken on arrest, so consent cannot be assumed, and they are far from a sample
    of the population in sex or origin. Use them to compare methods, and publish no pictures.
  tested_on: fixture only
  load:
    spec: {format: folders, classes: face, grades: [16-19, 20-29, 30-39, 40-49, 50+]}
    splits: {train: [[morph_2008_nonCommercial.csv, .]], val: [[morph_2008_nonCommercial.csv, .]]}
    reader: read_morph
    bin_edges: [20, 30, 40, 50]

adience:
  title: Adience
  tier: 2
  domain: faces
  size: 19,487 labelled faces
  grades: 8 per photo, a binning of age
  task: Place a face in one of the publisher's age bands.
  link: https://cslab.openu.ac.il/download/adiencedb/
  download: Ask the authors for credentials, and download `aligned.tar.gz` and the folds.
  label_format: Five tab-separated tables.
  splits: Five folds that share no person.
  preprocessing: Build each photo's path from its row, and write a CSV.
  faults: Only 17,424 rows name one of the eight bands, and papers treat the rest differently.
  licence: unconfirmed
  commercial: Unconfirmed.
  concerns: *faces

afad:
  title: AFAD
  tier: 2
  domain: faces
  size: over 160,000 photos
  grades: age in years
  task: Estimate a face's age.
  link: https://afad-dataset.github.io
  download: Clone https://github.com/afad-dataset/tarball and run `restore.sh`.
  label_format: A folder for each age.
  splits: None is published. Divide by the id that starts each name.
  preprocessing: "`format: folders` reads it; `aliases` can join ages into bands."
  faults: The split files of the CORAL paper hold shifted ages.
  licence: academic research
  commercial: No.
  concerns: *faces

ava:
  title: AVA
  tier: 2
  domain: photo aesthetics
  size: about 255,500 photos
  grades: 5 per photo, a binning of votes
  task: Predict how well a photo was rated.
  link: https://github.com/imfing/ava_downloader
  download: >-
    Put `AVA.txt`, `aesthetics_image_lists/` and the photos (32 GB), as `images/`, in `ava/`.
  label_format: A line for each photo, with its counts of votes from 1 to 10.
  splits: "`generic_test.jpgl` is `test`, and a fifth of the rest is `val`."
  preprocessing: The mean vote is cut at 4.5, 5, 5.5 and 6. The cuts are ours.
  faults: >-
    Absent photos are passed over with a count. Some are truncated; `dataset check` names them, and
    they can be deleted.
  licence: the photographers' copyright
  commercial: No. The authors also ask that it not be passed on.
  tested_on: fixture only
  load:
    spec: {format: folders, classes: photo, grades: [under 4.5, 4.5-5, 5-5.5, 5.5-6, 6 and up]}
    splits:
      train: [[AVA.txt, images]]
      val: [[AVA.txt, images]]
      test: [[aesthetics_image_lists/generic_test.jpgl, images]]
    archive_folder: AVA_dataset
    reader: read_ava
    bin_edges: [4.5, 5, 5.5, 6]

aadb:
  title: AADB
  tier: 2
  domain: photo aesthetics
  size: about 10,000 photos
  grades: 5 per photo, a binning of scores
  task: Predict how well a photo was rated.
  link: https://github.com/aimerykong/deepImageAestheticsAnalysis
  download: Unpack the label lists and full-size photos, from the README's links, into `aadb/`.
  label_format: Lists of name and score, from 0 to 1, in `imgListFiles_label/`.
  splits: The publisher's `train`, `val`, and new test list as `test`.
  preprocessing: Scores are cut into five equal steps. The cuts are ours.
  faults: A score is an average of opinions, so photos beside a cut hardly differ.
  licence: research only
  commercial: No. The README also mentions a patent.
  tested_on: fixture only
  load:
    spec: {format: folders, classes: photo, grades: [0-0.2, 0.2-0.4, 0.4-0.6, 0.6-0.8, 0.8-1]}
    splits:
      train: [[imgListFiles_label/imgListTrainRegression_score.txt, datasetImages_originalSize]]
      val: [[imgListFiles_label/imgListValidationRegression_score.txt, datasetImages_originalSize]]
      test: [[imgListFiles_label/imgListTestNewRegression_score.txt, AADB_newtest_originalSize]]
    archive_folder: AADB
    reader: read_aadb
    bin_edges: [0.2, 0.4, 0.6, 0.8]

cardd:
  title: CarDD
  tier: 3
  domain: vehicle damage
  size: 4,000 photos, over 9,000 boxes
  grades: none
  task: >-
    Find six kinds of damage. It trains a detector to start from, and leaves the grader untrained.
  link: https://cardd-ustc.github.io
  download: Send the signed licence form, and unpack `CarDD_COCO`.
  label_format: COCO with masks.
  splits: The publisher's `train` (2,816 photos), `val` (810) and `test` (374).
  preprocessing: Every box is ungraded. The scale minor < moderate < severe is only a placeholder.
  faults: The classes are kinds of damage, not degrees.
  licence: by signed form
  commercial: Only with the authors' permission. It may not be passed on.
  tested_on: fixture only
  load:
    spec:
      format: coco
      classes: [crack, dent, glass shatter, lamp broken, scratch, tire flat]
      grades: [minor, moderate, severe]
      grade_from: none
    splits:
      train: [[annotations/instances_train2017.json, train2017]]
      val: [[annotations/instances_val2017.json, val2017]]
      test: [[annotations/instances_test2017.json, test2017]]
    archive_folder: CarDD_COCO

vehide:
  title: VehiDE
  tier: 3
  domain: vehicle damage
  size: 13,945 photos, over 32,000 regions
  grades: none
  task: Find seven kinds of damage.
  link: https://www.kaggle.com/datasets/hendrichscullen/vehide-dataset-automatic-vehicle-damage-detection
  download: Download it from Kaggle.
  label_format: Polygons in JSON that resembles VIA's but is not, with Vietnamese class names.
  splits: The publisher's training and validation files.
  preprocessing: "Convert to CSV or COCO, and set `grade_from: none`."
  faults: Others' converters guard against empty and out-of-frame polygons.
  licence: non-commercial research
  commercial: No, by a secondary source.

mvtec_ad:
  title: MVTec AD
  tier: 3
  domain: factory defects
  size: 5,354 photos
  grades: 3 per box, a proxy from area
  task: Find defects on 15 kinds of object and texture.
  link: https://www.mvtec.com/company/research/datasets/mvtec-ad
  download: Fill in the form, and unpack `mvtec_anomaly_detection.tar.xz` into `mvtec_ad/`.
  label_format: A binary mask for each faulty test photo.
  splits: >-
    The publisher's training photos have no defects, so a fifth of its test photos are `val` and
    all else is `train`. Scores are not comparable with published ones.
  preprocessing: >-
    Each connected region of 16 px or more becomes a box. Its grade is a proxy, the share of the
    photo that it covers, cut at 1% and 5%.
  faults: Area is not severity, and a model can read it from the box alone.
  licence: CC BY-NC-SA 4.0
  commercial: No.
  tested_on: fixture only
  load:
    spec: {format: coco, classes: defect, grades: [area under 1%, area 1-5%, area 5% and up]}
    splits: {train: [[., .]], val: [[., .]]}
    archive_folder: mvtec_anomaly_detection
    reader: read_mvtec
    bin_edges: [0.01, 0.05]
