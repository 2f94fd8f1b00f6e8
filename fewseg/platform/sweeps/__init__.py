"""`tune` and `compare`: many trainings under one MLflow run."""
