"""Energy bins in, a folder of results out.

reading  `load_bins` and `load_mask`
formats  one reader a format
text     the numbers among the cells of a CSV or TXT file
outputs  writing results that belong together
"""
