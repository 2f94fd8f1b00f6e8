"""Training and predicting on a Ray cluster. Only `jobs` is light to import.

jobs          submitting a command as a job; listing, following and stopping jobs
job_entry     the cluster's end of a submitted job
cluster       joining a cluster or starting an embedded one, and what fits on it
internals     the only private names and switches of Ray that are used, and why
driver        one training on Ray Train, seen from its driver
worker        the same, seen from a worker
report_queue  the actor that carries reports and checkpoints between the two
prediction    one Ray task a scan
"""
