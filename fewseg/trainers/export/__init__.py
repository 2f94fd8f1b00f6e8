"""Models for runtimes that have no fewseg.

convert     `export_model`, to ONNX or a MONAI bundle
bundle      the files of a MONAI bundle
standalone  the script that is copied into every export
"""
