"""The Streamlit pages. They draw; every number comes from the functions that the command line uses.

app      the frame around the pages, which `__main__` serves
views/   the pages
parts    the text, tables and choices that they share
charts   Plotly figures
viewer   slices and surfaces
style    colours and CSS
privacy  what keeps scans on this machine, and uploads no longer than a visit
"""
