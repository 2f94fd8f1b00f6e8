"""`serve`: the labelling loop behind MONAI Label's REST protocol, for its extension in 3D Slicer.

server      `serve`
transport   HTTP: who may ask, requests as plain calls, and faults as answers
protocol    each request, and its answer in MONAI Label's terms
project     what the requests share: the data, its classes, its model
contents    the cases in the data folder, and where their labels belong
legend      the classes' names and values, and those of a viewer's segments
showing     a scan as a file that the viewer places as fewseg does
picking     the next scan
segmenting  the model's labels for a scan
storing     labels and scans that a viewer sends, and their history
rounds      the trainings, each going on from the last
"""
