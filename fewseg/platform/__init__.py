"""Ray, MLflow and S3. Importing any of this changes no setting; each library is told not to call out before its use.

commands/      the functions behind the commands
sweeps/        `tune` and `compare`, on Ray Tune
on_ray/        clusters, jobs and Ray Train
tracking/      writing runs to MLflow, and ranking them
registry/      models by name, and the MLflow model
ui/            the servers of `ui`, and what their pages show
viewer/        `serve`, for 3D Slicer
results        reading runs back
spectral_runs  spectral comparisons as runs
answering      what the MLflow model does with its input
s3             data in S3
sizing         fitting a job to its devices and to `--minutes`
environment    the variables that keep the libraries on the machine
signals        Ctrl-C as a request to save and stop
faults         a full disk or a store that is down, and how a fault is worded
"""
