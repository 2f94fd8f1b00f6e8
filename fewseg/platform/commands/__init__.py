"""The functions behind the commands; `fewseg` offers each under its command's name.

training     `train` and `resume`
prediction   `predict`
checking     `check`
model_tools  `export` and `suggest`
demo         `demo`
"""
