"""A user's own network, in a module that only those who trust it import."""

from torch import nn


class Shallow(nn.Sequential):
    def __init__(self, settings, frame):
        first = nn.Conv2d(frame.channels, settings.width, 3, padding=1)
        super().__init__(first, nn.BatchNorm2d(settings.width), nn.ReLU(), nn.Conv2d(settings.width, frame.classes, 1))
