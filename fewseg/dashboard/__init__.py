"""The Streamlit pages. They draw; every number comes from the functions that the command line uses.

app       the frame around the pages, which `__main__` serves
views/    the pages
visit     what a visit keeps, and the address that mirrors it
controls  widgets that keep their values there
parts     the text and tables that the pages share
runs      the stored runs, and the choice of a data set
charts    Plotly figures
viewer    slices
scenes    surfaces
style     colours and CSS
privacy   what keeps scans on this machine, and uploads no longer than a visit
"""
