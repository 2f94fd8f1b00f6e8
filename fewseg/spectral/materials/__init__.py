"""What clusters are made of.

attenuation  tabulated X-ray attenuation
matching     naming a spectrum
clusters     the table of clusters
simulation   a phantom of known materials
"""
