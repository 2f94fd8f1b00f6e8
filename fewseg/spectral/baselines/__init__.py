"""The pipeline of O'Connell et al. (2019).

classic    its clustering methods
reduction  PCA, ICA and NMF
boxes      its identification layer
"""
