"""The baseline: the same recipe on the labelled cases alone."""

from fewseg.trainers.methods.base import Method


class Supervised(Method):
    uses_unlabelled = False
    uses_teacher = False
