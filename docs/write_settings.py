"""Write docs/settings.md from the settings classes: `make docs`."""

import inspect
import json
from pathlib import Path

from fewseg.settings import Settings, flattened, merged
from fewseg.trainers.methods import METHODS
from fewseg.trainers.presets import PRESETS
from fewseg.trainers.spec import JobSpec

PAGE = Path(__file__).with_name("settings.md")
INTRO = """# Settings

Generated from the code by `make docs`. Give settings as `--set section.key=value`, or in a YAML file with `--config`:

```yaml
preset: quick
method: {name: pict, alpha: 0.3}
warmup:
  shape: linear
ema.decay: 0.995
```

Later layers win: the preset, the method's own recipe, the file, options such as `--steps`, then `--set`. An unknown or
repeated key is an error. A blank under a preset means the base value.
"""


def _code(value: object) -> str:
    return f"`{json.dumps(value)}`".replace('"', "")


def _rows(kind: type[Settings], prefix: str, skip: set[str]) -> list[str]:
    default, quick, paper = (PRESETS[name] for name in ("default", "quick", "paper"))
    gpu = merged(default.settings, default.on_gpu)
    presets = list(map(flattened, (default.settings, gpu, quick.settings, paper.settings)))
    rows = ["| Setting | Base | `default`, CPU | `default`, GPU | `quick` | `paper` | Meaning |", "|---" * 7 + "|"]
    for name, field in kind.model_fields.items():
        if name not in skip:
            values = [_code(preset[prefix + name]) if prefix + name in preset else "" for preset in presets]
            meaning = " ".join((field.description or "").split())
            rows.append(f"| {' | '.join([f'`{prefix}{name}`', _code(field.default), *values, meaning])} |")
    return rows


def page() -> str:
    fields = JobSpec.model_fields
    sections = {name: type(field.default) for name, field in fields.items() if isinstance(field.default, Settings)}
    lines = [INTRO, "## The job\n", *_rows(JobSpec, "", {"source", "method", *sections})]
    for name, kind in sections.items():
        about = [" ".join(inspect.cleandoc(kind.__doc__).split()) + "\n"] if kind.__doc__ else []
        lines += [f"\n## {name}\n", *about, *_rows(kind, f"{name}.", set())]
    lines += ["\n## method\n", "| Method | Its own settings | Its recipe under `default` |", "|---|---|---|"]
    for name, method in METHODS.items():
        own = [
            f"`method.{key}` ({_code(field.default)}): {' '.join((field.description or '').split())}"
            for key, field in method.Options.model_fields.items()
            if key != "name"
        ]
        recipe = [f"`{key}` {_code(value)}" for key, value in flattened(method.recipe("default")).items()]
        lines.append(f"| `{name}` | {'<br>'.join(own)} | {', '.join(recipe)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
