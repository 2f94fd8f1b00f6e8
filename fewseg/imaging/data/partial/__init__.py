"""Labels that say something of only a part of their scan; docs/data.md gives the rules.

marks        what one label leaves open, and its class indices
slices       which slices of a label were drawn
strokes      whether a label is strokes, and the values that fill it
recognition  what each label of a set is taken for
undrawn      the classes that nobody looked for in a scan
"""
