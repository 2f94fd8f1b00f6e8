"""The job spec: every setting of a run, resolved from a preset, a file and the command line."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, SerializeAsAny, field_validator

from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import DataSettings
from fewseg.imaging.planning.plan import PlanSettings
from fewseg.settings import Settings, merged, validated
from fewseg.trainers.data.augment import AugmentSettings
from fewseg.trainers.engine.optimiser import OptimiserSettings
from fewseg.trainers.engine.schedules import EmaSettings, WarmupSettings
from fewseg.trainers.inference.scoring import ScoringSettings
from fewseg.trainers.inheritance import inherited_settings
from fewseg.trainers.methods import MethodSettings, check_pairing, method_class
from fewseg.trainers.methods.cross_teaching import CrossTeachingOptions
from fewseg.trainers.networks import NetworkSettings, network_builder, network_options
from fewseg.trainers.networks.unet import UNetOptions
from fewseg.trainers.presets import PRESETS, method_of, preset_settings, source_of, stated
from fewseg.trainers.runtime import Device, Precision, has_gpu


class JobSpec(Settings):
    source: str
    """The data: a folder, a manifest or an s3:// prefix."""
    preset: str = "default"
    """`default`, `paper` or `quick`."""
    steps: int = Field(20_000, ge=1)
    """Optimiser steps."""
    batch: int | None = Field(None, ge=1)
    """Labelled patches a step over all workers, with as many unlabelled. Unset: the preset's, or what fits a GPU."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Decides the initial weights, the patches and their augmentation, but not the split."""
    workers: int = Field(1, ge=1)
    """Processes that share each batch, one a GPU."""
    supervised_weight: float = Field(1, gt=0)
    """Weight of the supervised term, (cross-entropy + Dice) / 2."""
    device: Device = "auto"
    """`auto` takes a GPU if there is one."""
    precision: Precision = "auto"
    """`auto` takes bf16 where the hardware computes in it."""
    graph: bool = True
    """On a GPU, capture the whole step in a CUDA graph."""
    compile: bool | None = None
    """Run the student through `torch.compile`. Unset: on a GPU, for runs long enough to repay it."""
    memory_gb: float | None = Field(None, gt=0)
    """Training data kept on each worker's device. Unset: up to a quarter of the GPU, or up to 2 GB on a CPU."""
    checkpoint_minutes: float = Field(5, ge=0)
    """Time between checkpoints."""
    data: DataSettings = DataSettings()
    plan: PlanSettings = PlanSettings()
    method: SerializeAsAny[MethodSettings]
    network: SerializeAsAny[NetworkSettings] = UNetOptions()
    optimiser: OptimiserSettings = OptimiserSettings()
    ema: EmaSettings = EmaSettings()
    warmup: WarmupSettings = WarmupSettings()
    augment: AugmentSettings = AugmentSettings()
    scoring: ScoringSettings = ScoringSettings()

    @field_validator("method", mode="before")
    @classmethod
    def _method_options(cls, values: Any) -> Any:
        return method_class(values["name"]).Options(**values) if isinstance(values, Mapping) else values

    @field_validator("network", mode="before")
    @classmethod
    def _network_options(cls, values: Any) -> Any:
        return network_options(str(values.get("name", "unet")))(**values) if isinstance(values, Mapping) else values

    def total_batch(self, dims: int, workers: int) -> int:
        """`batch`, rounded up so that several workers get a pair each, or more."""
        batch = self.batch or PRESETS[self.preset].batch[dims]
        return batch if workers == 1 else batch + -batch % (2 * workers)


def resolve_spec(
    data: str | Path,
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    find_model: Callable[[str], Path] = Path,
    **options: Any,
) -> JobSpec:
    """Later layers win: the preset, the method's own recipe, the model in `network.start_from` (whose folder
    `find_model` gives), the `config` file, `train`'s `options`, `settings`."""
    given = stated(config, settings, **options)
    for name, field in JobSpec.model_fields.items():
        if hasattr(field.annotation, "model_fields") and given.get(name) is None:
            given.pop(name, None)  # a heading whose lines are all commented out
    method = method_of(given)
    recipe = method_class(method).recipe(given.get("preset", "default"))
    fixed = {"method.name": method, "source": source_of(data)}
    preset = merged(preset_settings(given, has_gpu), recipe)
    if (earlier := given.get("network", {}).get("start_from")) and isinstance(earlier, str | Path):
        folder = _found(earlier, find_model)
        fixed["network.start_from"] = _from_anywhere(earlier, folder)
        preset = merged(preset, inherited_settings(folder, given["network"].get("name")) if folder else {})
    known = network_options(str(merged(preset, given).get("network", {}).get("name", "unet"))).model_fields
    preset["network"] = {key: value for key, value in preset.get("network", {}).items() if key in known}
    spec = validated(JobSpec, merged(preset, given, fixed))
    check_pairing(spec.method.name, spec.network.name)
    if isinstance(spec.method, CrossTeachingOptions):
        network_builder(spec.method.rival)
    return spec


def _found(model: str | Path, find_model: Callable[[str], Path]) -> Path | None:
    try:
        return find_model(str(model)).expanduser()
    except FewsegError:  # only the cluster may see it; whoever trains reports it if it is missing there too
        return None


def _from_anywhere(model: str | Path, folder: Path | None) -> str:
    """A name that holds in any working folder. Unless it led to `folder` as a path, it is a run's or a cluster's."""
    path = Path(model).expanduser()
    return str(path.resolve() if folder and path.exists() and folder.is_relative_to(path) else model)
