"""Ray, MLflow and S3. Importing this package imports none of them, and first tells them not to call out.

training, recording              `train` and `resume`
series/                          `compare` and `tune`; read back by leaderboard, reports and studies
store, tracking, journal         writing runs to MLflow; results reads them
models, packaging, serving       the registry, and the MLflow model, whose input answering handles
jobs, on_ray/, s3                clusters and their data
servers, mlflow_ui               `ui`
"""

from fewseg.platform.environment import stay_on_the_machine

stay_on_the_machine()
