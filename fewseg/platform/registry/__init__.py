"""Models by name: folders, runs and the MLflow registry.

models     `load_model` and `register`
packaging  a model folder as an MLflow model
serving    the code that is stored with an MLflow model
"""
