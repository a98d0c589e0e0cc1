# `make results` rebuilds the docs' tables into output/results, one file a table. It takes many
# hours on 2 cores, and resumes where it stopped. For one table, name its file:
#
#     make -f benchmarks/results.mk output/results/speed.md
#
# Several are timings, so run nothing beside it. datasets/splits/README.md lists the downloads.
DOWNLOADS ?= ../downloads
export DETECTRON2_DATASETS ?= datasets
export PATH := $(CURDIR)/.venv/bin:$(PATH)
DATA := $(DETECTRON2_DATASETS)
OUT := output/results
DIRT := $(OUT)/dirt/model_final.pth
STUDENT := $(OUT)/student/model_final.pth
PALMS := $(OUT)/palms/model_final.pth
PEER := $(OUT)/peer/bin/python
# The CPU recipe's options that the docs measure, as in cpu_recipe.py.
CPU_OPTIONS := MODEL.ROI_HEADS.JITTERED_BOXES 2 MODEL.ROI_BOX_HEAD.IOU_TARGETS True \
	INPUT.LIGHT_JITTER 0.25
# The CPU recipe's iterations on the palms in bf16, fixed so that every processor runs as many.
FULL_LENGTH := SOLVER.MAX_ITER 1568

.NOTPARALLEL:
.DELETE_ON_ERROR:
.SECONDARY:

TABLES := dirt damage student map leaves methods order speed \
	service subject unfamiliar safe_defaults coverage labelling label_noise quality \
	drift intervals scale
all: $(TABLES:%=$(OUT)/%.md)

BENCHMARKS := $(addprefix $(DATA)/,car_dirt car_damage palm_ripeness leaf_severity)
$(BENCHMARKS):
	python tools/build_benchmark.py $(@F) --downloads $(DOWNLOADS) --output $(DATA)
$(OUT): | $(BENCHMARKS)
	mkdir -p $@

# Models. A run that stopped is resumed.
train = ordinal-rcnn train --resume --config-file ordinal_rcnn_$(1) --dataset $(2) OUTPUT_DIR $(@D)
distill = ordinal-rcnn distill --resume --weights $< --dataset $(1) --output $(@D)
$(DIRT): | $(OUT)
	$(call train,vehicles,car_dirt)
$(OUT)/damage/model_final.pth: | $(OUT)
	$(call train,vehicles,car_damage)
$(OUT)/leaves_%/model_final.pth: | $(OUT)
	$(call train,vehicles,leaf_severity) SEED $*
$(PALMS): | $(OUT)
	$(call train,R18_cpu,palm_ripeness) $(CPU_OPTIONS) $(FULL_LENGTH)
$(STUDENT): $(DIRT)
	python benchmarks/dirt_spec.py $(OUT)/unlabelled.yaml --unlabelled $(DATA)/car_damage/train
	$(call distill,$(OUT)/unlabelled.yaml)

# Ultralytics is AGPL-licensed, and gets an environment of its own.
$(PEER): | $(OUT)
	python -m venv --system-site-packages $(OUT)/peer
	$@ -m pip install --no-deps ultralytics ultralytics-thop polars polars-runtime-32

# Tables.
evaluate = ordinal-rcnn evaluate --dataset $(1) --split val --output $(<D)/report \
	--predictions $(<D)/inference/$(1)_val/predictions.json > $@
$(OUT)/dirt.md $(OUT)/student.md: $(OUT)/%.md: $(OUT)/%/model_final.pth
	$(call evaluate,car_dirt)
$(OUT)/damage.md: $(OUT)/damage/model_final.pth
	$(call evaluate,car_damage)
$(OUT)/map.md: $(DIRT) $(STUDENT)
	for weights in $^; do \
		python benchmarks/grade_map.py $$weights car_dirt --output $$(dirname $$weights)/sheets \
		|| exit; done > $@
$(OUT)/leaves.md: $(foreach seed,0 1 2,$(OUT)/leaves_$(seed)/model_final.pth)
	for weights in $^; do \
		ordinal-rcnn train --eval-only --dataset leaf_severity MODEL.WEIGHTS $$weights \
		DATASETS.TEST '("leaf_severity_test",)' OUTPUT_DIR $$(dirname $$weights)/test \
		|| exit; done > $@ 2>&1
$(OUT)/methods.md: $(DIRT) $(OUT)/leaves_0/model_final.pth
	python benchmarks/methods.py $< car_dirt > $@
	python benchmarks/methods.py $(word 2,$^) leaf_severity >> $@
$(OUT)/order.md: | $(OUT)
	for name in car_dirt palm_ripeness; do \
		python benchmarks/order.py $$name --output $(OUT)/order \
		--methods softmax flat corn coral || exit; done > $@
$(OUT)/speed.md: $(STUDENT) $(DIRT) | $(PEER)
	$(PEER) benchmarks/speed_and_accuracy.py --dataset car_dirt --yolo yolo26n.yaml --rounds 15 \
		--chart $(OUT)/speed.svg student=$(STUDENT) teacher=$(DIRT) > $@
output/demo/model.onnx:
	python tools/demo.py
$(OUT)/service.md: output/demo/model.onnx $(DIRT)
	python benchmarks/service.py --weights $< --photos $(DATA)/car_dirt/val --requests 0 > $@
	python benchmarks/service.py --weights $(OUT)/dirt/model.onnx --photos $(DATA)/car_dirt/val \
		--requests 0 --count 16 >> $@
$(OUT)/outlines_%.json: | $(OUT)
	ordinal-rcnn dataset outline car_dirt --split $* --photos $(if $(filter val,$*),45,90) --output $@
$(OUT)/subject.md: $(DIRT) $(OUT)/outlines_train.json $(OUT)/outlines_val.json
	python benchmarks/dirt_spec.py $(OUT)/outlined.yaml --outlines $(wordlist 2,3,$^)
	ordinal-rcnn train --config-file ordinal_rcnn_vehicles --dataset $(OUT)/outlined.yaml \
		MODEL.WEIGHTS $< SOLVER.MAX_ITER 1 SOLVER.BASE_LR 0 OUTPUT_DIR $(OUT)/outlined
	python benchmarks/subject.py $(OUT)/outlined/model_final.pth $(OUT)/outlined.yaml \
		--output $(OUT)/outlined/sheets > $@
$(OUT)/unfamiliar.md: $(DIRT)
	python benchmarks/unfamiliar.py $< car_dirt $(DATA)/palm_ripeness/valid/images > $@
$(OUT)/safe_defaults.md: $(DIRT)
	python benchmarks/no_vehicle.py $(OUT)/no_vehicle
	python benchmarks/safe_defaults.py car_dirt $(OUT)/no_vehicle --weights $< --draws 3 \
		--output $(OUT)/draws > $@
$(OUT)/drawn/dataset.yaml: | $(OUT)
	ordinal-rcnn dataset synthesize --output $(@D) --outlines --size 256 192
$(OUT)/coverage.md: $(OUT)/drawn/dataset.yaml
	ordinal-rcnn train --config-file ordinal_rcnn_demo --dataset $< OUTPUT_DIR $(OUT)/coverage
	python benchmarks/coverage_error.py $(OUT)/coverage/inference/synthetic_val $< > $@
$(OUT)/labelling.md: | $(OUT)
	python benchmarks/labelling.py car_dirt --chart $(OUT)/labelling.svg > $@
	python benchmarks/labelling.py car_dirt --train >> $@
	python benchmarks/labelling.py leaf_severity --photos 300 --draws 0 1 2 --describe \
		'clean=a healthy green coffee leaf' 'very_low=a coffee leaf with a tiny spot' \
		'low=a coffee leaf with a few brown spots' 'high=a coffee leaf with many brown lesions' \
		'very_high=a coffee leaf covered in disease' >> $@
	python benchmarks/labelling_speed.py $(DATA)/car_dirt/train >> $@
$(OUT)/label_noise.md: | $(OUT)
	python benchmarks/label_noise.py --dataset car_dirt > $@
$(OUT)/quality.md: | $(OUT)
	python benchmarks/photo_quality.py --dataset car_dirt --split val > $@
$(OUT)/drift.md: $(DIRT)
	python benchmarks/drift_alarms.py --predictions $(<D)/inference/car_dirt_val > $@
$(OUT)/intervals.md: | $(OUT)
	python benchmarks/bootstrap_coverage.py --trials 200 > $@
	python benchmarks/seed_intervals.py >> $@
$(OUT)/scale.md: $(PALMS)
	python benchmarks/training_speed.py palm_ripeness > $@
	python benchmarks/grade_branch_cost.py $< --dataset palm_ripeness >> $@
	python benchmarks/phone_photos.py $< >> $@
	ordinal-rcnn train --config-file ordinal_rcnn_instant --dataset palm_ripeness OUTPUT_DIR $(OUT)/tiny
	python benchmarks/long_run.py $(OUT)/tiny/model_final.pth >> $@
	for name in tiling load_dataset duplicate_search evaluation; do \
		python benchmarks/$$name.py || exit; done >> $@
