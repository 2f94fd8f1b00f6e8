"""Scans, label maps and data sets. Nothing here needs torch.

io/        reading and writing every format
data/      layouts, patients, splits and checks of a data set
planning/  how scans are prepared for a network
metrics/   scores of a label map against the ground truth
render/    pictures and meshes
geometry   grids, and where voxels lie in the patient
resampling the weights of linear resampling
cleaning  removing stray pieces from a prediction
classes    label values and class indices
naming     case names
cache      small results kept between runs
phantom    a synthetic data set
"""
