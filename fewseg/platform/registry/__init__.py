"""Models by name: folders, runs and the MLflow registry.

models     `load_model` and `register`
names      finding a run by its name, or the start of its id
logged     a run's model as one of MLflow's logged models
removal    deleting runs with their files
packaging  a model folder as an MLflow model
serving    the code that is stored with an MLflow model
"""
