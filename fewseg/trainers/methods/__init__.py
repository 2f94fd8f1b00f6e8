"""Methods by name."""

from fewseg.errors import FewsegError, unknown
from fewseg.trainers.methods.base import Kit, Losses, Method, MethodSettings, together
from fewseg.trainers.methods.bcp import Bcp
from fewseg.trainers.methods.cpict import Cpict
from fewseg.trainers.methods.cps import Cps
from fewseg.trainers.methods.cross_teaching import CrossTeaching
from fewseg.trainers.methods.ict import Ict
from fewseg.trainers.methods.mean_teacher import MeanTeacher
from fewseg.trainers.methods.parts.features import FeatureMethod, require_features
from fewseg.trainers.methods.pict import Pict
from fewseg.trainers.methods.relabel import Relabel
from fewseg.trainers.methods.supervised import Supervised
from fewseg.trainers.methods.uamt import Uamt
from fewseg.trainers.methods.unimatch import UniMatch
from fewseg.trainers.methods.urpc import Urpc
from fewseg.trainers.networks import network_builder
from fewseg.trust import own_class

__all__ = ["METHODS", "Kit", "Losses", "Method", "MethodSettings", "method_class", "register_method", "together"]

METHODS: dict[str, type[Method]] = {
    "supervised": Supervised,
    "pict": Pict,
    "cps": Cps,
    "ict": Ict,
    "cpict": Cpict,
    "mean-teacher": MeanTeacher,
    "uamt": Uamt,
    "urpc": Urpc,
    "cross-teaching": CrossTeaching,
    "unimatch": UniMatch,
    "bcp": Bcp,
    "relabel": Relabel,
}


def register_method(name: str, method: type[Method]) -> None:
    """Give your own method a short name in this process. Other processes find it as `module:Class`.

    Args:
        name: What `train` and `compare` then take as a method.
        method: A subclass of `fewseg.trainers.methods.Method`; docs/methods.md shows how to write one.

    Example:
        >>> from fewseg.trainers.losses import segmentation_loss
        >>> from fewseg.trainers.methods import Method
        >>> class LabelsOnly(Method):
        ...     def losses(self, batch):
        ...         return {"supervised": batch.loss(self.student(batch.labelled))}
        >>> fewseg.register_method("labels-only", LabelsOnly)
        >>> fewseg.train("scans", method="labels-only", preset="quick", steps=2)["steps"]
        2
    """
    METHODS[name] = method


def method_class(name: str) -> type[Method]:
    if name in METHODS:
        return METHODS[name]
    if ":" not in name:
        raise FewsegError(unknown("method", name, METHODS))
    return own_class("method", name, Method)


def check_pairing(method: str, network: str) -> None:
    """Refuse an unknown network, or one that the method cannot use, before any data is read."""
    builder = network_builder(network)
    if issubclass(method_class(method), FeatureMethod):
        require_features(method, builder)
