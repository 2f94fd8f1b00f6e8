"""From a folder or a manifest to a checked `Dataset`.

dataset        `open_dataset`, `Dataset` and `Case`
settings       the `data.*` settings
layouts/       listing the cases of each layout
inspection     facts about each file, read once
label_survey   where the values of one label map lie
label_meaning  which value is the background, and whether the others are classes
label_checks   the classes of the label maps, and their faults
partial/       scribbles, a few slices, and classes that were not drawn
patients       which cases are one patient's
stacks         which pictures are slices of one scan
splits         training, validation and test
folds          whom each fold of a cross-validation scores
roles          keeping each patient's role as labels are added
learnt         whom a model has learnt from; pseudonyms
own_output     knowing fewseg's unedited label maps
traits         the scale and size of one scan
profile        what a set of scans is like, and which scans cannot belong to it
"""
