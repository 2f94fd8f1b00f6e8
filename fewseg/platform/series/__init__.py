"""`compare` and `tune`: a series of trainings under one MLflow run, and where each of them runs."""
