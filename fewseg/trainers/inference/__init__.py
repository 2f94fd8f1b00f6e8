"""Trained models, and what they predict.

model           `Model`: weights, plan and classes
sliding_window  probabilities for a prepared scan
ensemble        the mean of several models
predict         label maps for files
out_folder      finishing a stopped `predict`, and overwriting nothing
summaries       the table of volumes, and the review page
flags           scans that cannot fit a model; what cleaning removed
study           how sure a model is of a scan, and what it found
references      what is usual for a model's training scans
finishing       gathering those references after training
calibration     from signals to Dice, fitted on held-out cases
estimate        a label map's estimated Dice, and its flags
in_memory       label maps for arrays and images
scoring         a model's closing scores
pseudo_labels   labelling the unlabelled scans during training
"""
