TF2LITE ?= tf2lite
MODEL := classifier.pbtxt
FLAGS := --inputs features --outputs scores

.PHONY: all check golden clean
all: build/classifier.tflite

# The depfile names every file that the model is read from, so MODEL may also be a SavedModel's folder.
build/classifier.tflite: Makefile
	@mkdir -p $(@D)
	$(TF2LITE) convert $(MODEL) $(FLAGS) -o $@ --depfile $@.d --quiet

-include build/classifier.tflite.d

# Fails with a diff if the model no longer converts to what the golden dump says.
check:
	$(TF2LITE) convert $(MODEL) $(FLAGS) -o classifier.golden --check

golden: build/classifier.tflite
	$(TF2LITE) dump $< -o classifier.golden

clean:
	rm -rf build
