"""The default method: a mixture of spectra with a Potts prior on the labels.

fitting    fitting it, and labelling with it
mixture    the model, solved by mean field
field      the state of a fit
noise      whitening and drift
discovery  how many classes there are
pruning    undoing splits that found no material
thickness  one material in several thicknesses
unmixing   images whose pixels are mixtures
"""
