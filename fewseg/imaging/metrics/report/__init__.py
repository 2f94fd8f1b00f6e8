"""What `evaluate --out` adds to the scores: statistics over patients, and documents for a paper.

measures    lesions and volumes of one case
statistics  means, spreads and intervals of one set of predictions
paired      the difference between two sets, and its test
contents    the report as plain data, with what a reader must know of it
tables      its tables as cells, LaTeX, Markdown and CSV
figures     its plots
folder      the page, and writing the files without harming others
"""
