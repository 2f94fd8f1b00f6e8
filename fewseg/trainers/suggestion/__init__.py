"""Which scans to label next. Only `doubts` and `drafts` need a model, or torch.

likeness    how far apart scans look
intruders   scans that do not belong in their set
cold_start  with no model: typical and varied scans
slices      the slices of a volume that are worth drawing
doubts      with a model: the scans that it doubts most
drafts      the model's labels for those, to be corrected
results     what `suggest` returns, and the count that it may be asked for
"""
