"""DICOM RT Structure Sets, in which radiotherapy keeps its contours.

files     telling a structure set from other files, and which series it was drawn on
polygons  from contours to pixels, and back
reading   a structure set as a label map on a scan's grid
writing   a label map as a structure set
"""
