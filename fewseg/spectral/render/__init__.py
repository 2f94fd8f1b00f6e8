"""Results for the eye.

pictures  clusters over their image
plots     the charts of a comparison
"""
