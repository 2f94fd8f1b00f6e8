"""Many trainings under one MLflow run, as the trials of a Ray Tune experiment.

tuning            `tune`
study             a search's trials, and what becomes of each
search_space      which settings a search varies
searcher          Ray's `OptunaSearch` over a study
asha              when a poor trial is stopped
comparison        `compare`
variants          the runs that a comparison asks for
cross_validation  `--folds`
grid              listed trainings, of which the finished are reused
sweep             what all sweeps have in common
placement         how many trials run at a time, and on what
runner            a sweep on Tune's `Tuner`
trainable         one trial in its actor
"""
