"""Medical image segmentation from few labels, or none.

Every command of the command line is a function here, under the same name; docs/python.md is the reference.
"""

from typing import TYPE_CHECKING

from fewseg.errors import FewsegError as FewsegError
from fewseg.lazy import lazy_names

__version__ = "0.3.0"

# Type checkers read the imports. At run time each name is loaded on first use, so that `import fewseg` pulls in
# neither torch nor Ray.
if TYPE_CHECKING:
    from fewseg import spectral as spectral
    from fewseg.imaging.metrics.evaluation import evaluate as evaluate
    from fewseg.platform.commands import runs as runs
    from fewseg.platform.commands.checking import check as check
    from fewseg.platform.commands.demo import demo as demo
    from fewseg.platform.commands.diagnosis import doctor as doctor
    from fewseg.platform.commands.exporting import export as export
    from fewseg.platform.commands.prediction import predict as predict
    from fewseg.platform.commands.suggestion import suggest as suggest
    from fewseg.platform.commands.training import resume as resume
    from fewseg.platform.commands.training import train as train
    from fewseg.platform.on_ray import jobs as jobs
    from fewseg.platform.registry.models import load_model as load_model
    from fewseg.platform.registry.models import register as register
    from fewseg.platform.s3 import push as push
    from fewseg.platform.sweeps.comparison import compare as compare
    from fewseg.platform.sweeps.tuning import tune as tune
    from fewseg.platform.ui.servers import ui as ui
    from fewseg.platform.viewer.server import serve as serve
    from fewseg.trainers.inference.model import Model as Model
    from fewseg.trainers.methods import register_method as register_method
else:
    _HOMES = {
        "Model": "trainers.inference.model:Model",
        "check": "platform.commands.checking:check",
        "compare": "platform.sweeps.comparison:compare",
        "demo": "platform.commands.demo:demo",
        "doctor": "platform.commands.diagnosis:doctor",
        "evaluate": "imaging.metrics.evaluation:evaluate",
        "export": "platform.commands.exporting:export",
        "jobs": "platform.on_ray.jobs",
        "load_model": "platform.registry.models:load_model",
        "predict": "platform.commands.prediction:predict",
        "push": "platform.s3:push",
        "register": "platform.registry.models:register",
        "register_method": "trainers.methods:register_method",
        "resume": "platform.commands.training:resume",
        "runs": "platform.commands.runs",
        "serve": "platform.viewer.server:serve",
        "spectral": "spectral",
        "suggest": "platform.commands.suggestion:suggest",
        "train": "platform.commands.training:train",
        "tune": "platform.sweeps.tuning:tune",
        "ui": "platform.ui.servers:ui",
    }
    __all__ = ["FewsegError", *_HOMES]
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)
