"""From a folder or a manifest to a checked `Dataset`.

dataset        `open_dataset`, `Dataset` and `Case`
settings       the `data.*` settings
layouts/       listing the cases of each layout
inspection     facts about each file, read once
label_survey   where the values of one label map lie
label_meaning  which value is the background, and whether the others are classes
label_checks   the classes of the label maps, and their faults
patients       which cases are one patient's
splits         training, validation and test
"""
