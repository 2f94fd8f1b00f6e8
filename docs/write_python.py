"""Write docs/python.md from the signatures, docstrings and result types of the public names: `make docs`."""

import ast
import inspect
import re
import textwrap
import typing
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Any, get_args, get_origin

import fewseg
from fewseg.platform import spectral_runs

PAGE = Path(__file__).with_name("python.md")
INTRO = """# Python reference

Generated from the code by `make docs`. Every command is a function of the same name, and returns what `--json` prints:
a plain dict, whose keys are listed under [Types](#types) and known to editors and type checkers. A mistake of yours
raises `fewseg.FewsegError`. `import fewseg` loads neither PyTorch, Ray nor MLflow.

The examples run as tests, after `import fewseg`, in a folder that holds:

| Path | What |
|---|---|
| `scans/` | Eight synthetic CT scans in `images/`, five of them with a label map in `labels/` |
| `model/` | A model trained on them |
| `counts.npy`, `air.npy`, `mask.npy` | The parts of `fewseg.spectral.phantom()` |
"""
_WIDTH = 110


def _offered(module: ModuleType, prefix: str) -> Iterator[tuple[str, Any]]:
    for name in sorted(getattr(module, "__all__", ()), key=lambda name: (name[0].isupper(), name)):
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            continue
        yield f"{prefix}.{name}", thing
        # Of a class's methods, those with an example are meant for users.
        for key, member in vars(thing).items() if inspect.isclass(thing) else ():
            if inspect.isfunction(member) and ">>>" in (member.__doc__ or ""):
                yield f"{prefix}.{name}.{key}", member


def public() -> dict[str, Any]:
    """Every public function, class and method, by the name that users write."""
    found = dict(_offered(fewseg, "fewseg"))
    for name in fewseg.__all__:
        if inspect.ismodule(module := getattr(fewseg, name)):
            found.update(_offered(module, f"fewseg.{name}"))
    return found | {"fewseg.platform.spectral_runs.compare": spectral_runs.compare}


def _spelt(hint: Any) -> str:
    """A type as it is written in code, with aliases spelt out and no module names."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (typing.Union, UnionType):
        return " | ".join(map(_spelt, parts))
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(repr, parts))}]".replace("'", '"')
    if origin is typing.Annotated:
        return _spelt(parts[0])
    if origin and parts:
        return f"{_spelt(origin)}[{', '.join(map(_spelt, parts))}]"
    if isinstance(hint, list):
        return f"[{', '.join(map(_spelt, hint))}]"
    if isinstance(hint, typing.ForwardRef):
        return hint.__forward_arg__
    return {NoneType: "None", ...: "..."}.get(hint) or getattr(hint, "__name__", str(hint))


def _signature(name: str, thing: Any) -> str:
    signature, parts = inspect.signature(thing), []
    for parameter in signature.parameters.values():
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        stars = "**" if parameter.kind is parameter.VAR_KEYWORD else ""
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}".replace("'", '"')
        parts.append(f"{stars}{parameter.name}: {_spelt(parameter.annotation)}{default}")
    result = "" if inspect.isclass(thing) else f" -> {_spelt(signature.return_annotation)}"
    line = f"{name}({', '.join(parts)}){result}"
    if len(line) > _WIDTH:
        line = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])
    return f"```python\n{line}\n```"


def _table(columns: list[str], rows: list[list[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in [columns, *rows]]
    head, *body = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([head, "|---" * len(columns) + "|", *body])


def sections(thing: Any) -> dict[str, str]:
    """A Google-style docstring by its headings; the text before the first is under ""."""
    text, *rest = re.split(r"^(\w+):\n", inspect.cleandoc(thing.__doc__ or ""), flags=re.MULTILINE)
    bodies = (textwrap.dedent(body).strip() for body in rest[1::2])
    return {"": text.strip()} | dict(zip(rest[::2], bodies, strict=True))


def arguments(section: str) -> dict[str, str]:
    """What an "Args" section says of each argument."""
    _, *rest = re.split(r"^\**(\w+): ", section, flags=re.MULTILINE)
    return dict(zip(rest[::2], rest[1::2], strict=True))


def _definition(kind: type) -> ast.ClassDef:
    (node,) = ast.parse(inspect.getsource(kind)).body
    assert isinstance(node, ast.ClassDef)
    return node


def _notes(kind: type) -> dict[str, str]:
    """The docstring under each of a class's own fields, or an empty one."""
    notes = {}
    for node, after in pairwise([*_definition(kind).body, None]):
        if isinstance(node, ast.AnnAssign):
            notes[ast.unparse(node.target)] = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
    return notes


def _attributes(kind: type) -> list[list[str]]:
    """The fields and properties that have a docstring."""
    rows = []
    for base in reversed([base for base in kind.__mro__ if base.__module__.startswith("fewseg.")]):
        rows += [[key, _spelt(base.__annotations__[key]), note] for key, note in _notes(base).items()]
        for key, member in vars(base).items():
            if isinstance(member, property | cached_property):
                getter = member.fget if isinstance(member, property) else member.func
                rows.append([key, _spelt(getter.__annotations__["return"]), getter.__doc__])
    return [[f"`{key}`", f"`{hint}`", note] for key, hint, note in rows if note]


def _entry(name: str, thing: Any) -> list[str]:
    blocks = [f"### {name}"]
    if inspect.isclass(thing) and not ast.get_docstring(_definition(thing)):
        return [*blocks, inspect.getmodule(thing).__doc__]  # not the docstring that a dataclass makes up
    parts = sections(thing)
    if inspect.isfunction(thing) or "Args" in parts:
        blocks.append(_signature(name.rpartition(".")[2], thing))
    for heading, text in parts.items():
        if heading == "Args":
            blocks.append(_table(["Argument", "Meaning"], [[f"`{key}`", say] for key, say in arguments(text).items()]))
        elif heading == "Example":
            shown = re.sub(r" +# doctest: .*", "", text)
            blocks.append(f"```pycon\n{shown}\n```")
        else:
            blocks.append(f"**{heading}:** {text}" if heading else text)
    if inspect.isclass(thing) and (rows := _attributes(thing)):
        blocks.append(_table(["Attribute", "Type", "Meaning"], rows))
    return blocks


def _typed_dicts(hint: Any, found: dict[type, None]) -> None:
    """Add every TypedDict that `hint` leads to."""
    parts = hint if isinstance(hint, list) else get_args(hint)
    if typing.is_typeddict(hint) and hint not in found:
        found[hint] = None
        parts = [*_parents(hint), *hint.__annotations__.values()]
    for part in parts:
        _typed_dicts(part, found)


def _parents(kind: type) -> list[type]:
    """A TypedDict forgets what it inherits from, so its source is asked."""
    scope = vars(inspect.getmodule(kind))
    return [scope[name] for name in map(ast.unparse, _definition(kind).bases) if name != "TypedDict"]


def _type_entry(kind: type) -> list[str]:
    about = [f"`{kind.__module__}.{kind.__name__}`.", ast.get_docstring(_definition(kind))]
    about += [f"It has the keys of [{parent.__name__}](#{parent.__name__.lower()})." for parent in _parents(kind)]
    rows = [[f"`{key}`", f"`{_spelt(kind.__annotations__[key])}`", note] for key, note in _notes(kind).items()]
    table = [_table(["Key", "Type", "Meaning"], rows)] if rows else []
    return [f"### {kind.__name__}", " ".join(filter(None, about)), *table]


def page() -> str:
    blocks, kinds = [INTRO.strip(), "## Functions and classes"], {}
    for name, thing in public().items():
        blocks += _entry(name, thing)
        _typed_dicts(list(inspect.get_annotations(thing).values()), kinds)
    blocks.append("## Types")
    for kind in sorted(kinds, key=lambda kind: kind.__name__):
        blocks += _type_entry(kind)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
