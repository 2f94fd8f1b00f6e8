"""Scores of label maps against the ground truth; docs/metrics.md defines them.

scores        Dice, HD95 and the rest, for a case and for a set
distances     surface distances
intervals     95% intervals, from resampling patients
evaluation    `evaluate`, for files and folders
fairness      which cases would flatter a model
ground_truth  pairing predictions with the ground truth
pairs         reading and scoring those pairs
contours      pairs that hold an RTSTRUCT
report/       statistics over patients, and documents for a paper
"""
