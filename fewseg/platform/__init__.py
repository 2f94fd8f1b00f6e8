"""Ray, MLflow and S3. Importing this package imports none of them, and first tells them not to call out."""

from fewseg.platform.environment import stay_on_the_machine

stay_on_the_machine()
