"""The settings that a run takes from the model in `network.start_from`, so that its weights fit and mean the same."""

import json
from pathlib import Path
from typing import Any

from fewseg.imaging.planning.plan import PlanSettings
from fewseg.trainers.networks import network_options
from fewseg.trainers.networks.unet import UNetOptions

# How large and how bright the network sees things. The rest of the plan says what the data are like.
_VIEW = {"patch_2d", "patch_3d", "context", "label_loss", "tolerance", "resize", "scaling", "median"}


def inherited_settings(folder: Path, network: str | None) -> dict[str, Any]:
    """Nothing if the user names another `network`, or if the model is unreadable, which loading it will report."""
    try:
        record = json.loads((folder / "model.json").read_bytes())
        name, plan = record["network"]["name"], record["plan"]
        if network not in (None, name):
            return {}
        # A setting that an earlier release lacked has its own default, which the preset must not replace.
        options = network_options(name)(**record["network"])
        view = PlanSettings(**record["job"]["plan"]).model_dump(include=_VIEW) if record["job"] else {}
        architecture = options.model_dump(exclude={"dropout", "start_from"})
        if isinstance(options, UNetOptions):  # as it was built, whatever the size of the new patch
            architecture |= {"stride": 2 if options.halves(plan["patch"]) else 1, "stride_from": 0}
        return {"network": architecture, "plan": view | {"dims": plan["dims"]}}
    except (OSError, ValueError, KeyError, TypeError):
        return {}
