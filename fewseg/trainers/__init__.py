"""Training networks and predicting with them, on one device or several. Nothing here needs Ray or MLflow.

job           `run_job`: a whole training, from a `JobSpec` to a scored model
spec          `JobSpec`: every setting of a run
presets       whole recipes
inheritance   the settings that come with an earlier model's weights
lineage       whom an earlier model has learnt from, and a split that respects it
data_check    a data set as `train` would see it
runtime       the device, its precision and its limits
gpus          which GPUs PyTorch can use, and what to install if none
graph_check   the CUDA graph against the eager step, for `doctor`
cpu_convolutions  mends to torch's 3D kernels on a CPU
workers       what several workers share
losses        losses as pure functions
tensor_files  safetensors with a checksum
data/         from scans to batches
engine/       the one loop
methods/      from a batch to losses
networks/     from images to logits
inference/    models and their predictions
suggestion/   which scans to label next
export/       models for other runtimes
"""
