"""What `fewseg ui` starts, and the data that its pages draw.

servers         `ui`
mlflow_ui       the MLflow UI on loopback
overview        stored runs, arranged for browsing
predictions     the folders that `predict` wrote
uploads         files that a visitor sends
advice          messages in the words of the page
spectral_views  a spectral result, arranged for a visitor
"""
