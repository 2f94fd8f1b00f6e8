"""How a data set's scans are resampled, scaled, cut into patches and flipped.

plan        `Plan`, which travels with a model, and the `plan.*` settings
planner     `make_plan`, from a data set
survival    how much of a class outlasts resampling
intensity   CT windows
appearance  whether scans stand one way up, and how varied they are
anatomy     which classes are one piece, or belong to one side
scribbles   growing strokes into regions
filling     rough shapes from partial labels, to plan by
"""
