"""A folder of results that belong together. It may hold the user's own files too, so it is never replaced whole."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from fewseg.errors import FewsegError
from fewseg.files import atomic, require_paths

Writer = Callable[[Path], object]


def claim(out: str | os.PathLike, names: Collection[str], overwrite: bool, inputs: Iterable[object] = ()) -> Path:
    """The output folder, refused before any work is done if `names` cannot be written there or would replace files."""
    require_paths("Name a folder for the results.", out=out)
    folder = Path(out).expanduser().resolve()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise FewsegError(f"{nearest} is a file. Give a folder for --out.")
    for path in (Path(one).expanduser().resolve() for one in inputs if isinstance(one, str | os.PathLike)):
        if path.parent == folder and path.name in names:
            raise FewsegError(f"{path} is an input, and a result would replace it. Give another --out.")
    if not overwrite and (taken := [name for name in names if (folder / name).exists()]):
        raise FewsegError(f"{folder} already holds {taken[0]}. Give another --out, or --overwrite to replace it.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise FewsegError(f"Cannot write in {nearest}: {error.strerror}. Give another --out.") from None
    return folder


def publish(folder: Path, writers: Mapping[str, Writer], stale: Iterable[str] = ()) -> None:
    """Make every file aside, and only then exchange them for their namesakes and the `stale` ones.

    So `folder` never holds files of two results, and it holds the last of `writers` only when it holds them all.
    """
    *others, last = writers
    with atomic(folder / last) as draft:
        for name, write in writers.items():
            try:
                write(draft.with_name(name))
                with draft.with_name(name).open("rb+") as file:
                    os.fsync(file.fileno())
            except OSError as error:
                mend = "Nothing was replaced. Free some space, or give another --out."
                raise FewsegError(f"Cannot write {folder / name}: {error.strerror or error}. {mend}") from None
        for name in (last, *others, *stale):
            (folder / name).unlink(missing_ok=True)
        for name in others:
            draft.with_name(name).replace(folder / name)
