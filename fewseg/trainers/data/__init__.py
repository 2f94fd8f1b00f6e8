"""From scans to augmented batches on the device.

prepare   a scan on the plan's grid
resample  separable resampling
cache     prepared cases on disk
pool      cases resident on the device
sampler   `Batch`, and cutting patches
undrawn   patches of scans in which only some classes were drawn
augment   random warps and intensity changes
"""
