"""The functions behind the commands; `fewseg` offers each under its command's name.

training     `train` and `resume`
prediction   `predict`
checking     `check`
exporting    `export`
suggestion   `suggest`
runs         `runs list`, `show` and `delete`
diagnosis    `doctor`
demo         `demo`
"""
