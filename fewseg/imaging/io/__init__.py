"""Files in, files out.

reading    `read_scan`, for any format
in_memory  arrays and images, read as their files would be
labels     `read_label`, on the grid of its scan
writing    label maps in the format of their scan
dicom_seg  label maps as DICOM Segmentations
finding    the scans in files and folders
sources    where a scan is stored, and whether it has changed
tables     the one reader of delimited text
formats/   one module for each family of formats
"""
