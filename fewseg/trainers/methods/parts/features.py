"""Methods that reach inside the network, and so take only networks that show their features."""

from typing import Any

from fewseg.errors import FewsegError
from fewseg.trainers.methods.base import Kit, MethodSettings
from fewseg.trainers.methods.parts.ssl4mis import Ssl4misMethod
from fewseg.trainers.networks import NETWORKS


def _shows_features(network: object) -> bool:
    return all(callable(getattr(network, name, None)) for name in ("encode", "decode"))


def require_features(method: str, network: object) -> None:
    """`network` is a class or an instance."""
    if not _shows_features(network):
        fit = " or ".join(name for name, kind in NETWORKS.items() if _shows_features(kind))
        raise FewsegError(
            f"The method {method} works on a network's inner features, which this network does not show. "
            f"Use --network {fit}, or give your own class `encode`, `decode`, `head` and `widths` (docs/methods.md)."
        )


class FeatureMethod(Ssl4misMethod):
    student: Any

    def __init__(self, options: MethodSettings, kit: Kit) -> None:
        super().__init__(options, kit)
        require_features(options.name, self.student)
