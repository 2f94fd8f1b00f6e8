"""Trained models, and what they predict.

model           `Model`: weights, plan and classes
sliding_window  probabilities for a prepared scan
predict         label maps for files
out_folder      finishing a stopped `predict`, and overwriting nothing
flags           scans that cannot fit a model; what cleaning removed
in_memory       label maps for arrays and images
scoring         a model's closing scores
pseudo_labels   labelling the unlabelled scans during training
suggest         which scans to label next
"""
