"""Folders of predictions. Only those that `predict` wrote can be opened, so no path comes from a visitor."""

from fewseg.console import printable
from fewseg.trainers.inference.out_folder import OutFolder, known_folders


def folders() -> dict[str, OutFolder]:
    """By a title that starts with the folder's own name, as a narrow list cuts the rest off."""
    return {printable(f"{path.name} (in {path.parent})"): OutFolder(path) for path in known_folders()}
