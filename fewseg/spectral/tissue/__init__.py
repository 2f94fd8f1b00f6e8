"""The default method's classes where the background varies freely, as tissue does in a projection.

layers     an image of any size, parted into classes and background
beam       open beam, and the rim where the tissue thins out
field      the state of a fit
faults     hot pixels and seams
scales     an image as waves
texture    the background as a random field
outlines   guesses at regions
discovery  the one test that a class must pass, and the faintest insert that would
"""
