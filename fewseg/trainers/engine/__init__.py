"""The one training loop, for every method, dimension and number of workers.

assembly    from a spec to the loop's parts
loop        `Loop`
step        one optimiser step
graph       its capture in a CUDA graph
compiling   its student through torch.compile
fitting     the batch and the data that a GPU has room for
pace        how long a run will take
optimiser   Muon, AdamW and SGD
schedules   EMA decay and warm-up
norms       BatchNorm across workers
validation  scores during a run
checkpoint  saving and resuming
reporting   `Reporter`, the loop's callback
"""
