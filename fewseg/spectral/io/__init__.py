"""Energy bins in, a folder of results out.

reading  `load_bins` and `load_mask`
formats  one reader a format
text     a matrix as delimited text
outputs  writing results that belong together
"""
