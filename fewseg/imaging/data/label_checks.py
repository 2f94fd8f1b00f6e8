"""The classes of a set of label maps, and what is wrong with them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable, build_table, name_for, number_segments, segment_key
from fewseg.imaging.data.inspection import Facts
from fewseg.imaging.data.label_meaning import find_background, require_classes
from fewseg.imaging.data.layouts.listing import Listing
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.io.labels import renumbering
from fewseg.imaging.naming import some


def values_of(facts: Facts, numbers: Mapping[str, int], without: int | None = None) -> set[int]:
    """The values of a label map, once its named segments have their `numbers`."""
    changes = renumbering(dict(facts["segments"]), numbers)
    return {changes.get(value, value) for value in facts["values"] if value != without}


def class_table(
    truths: Sequence[Facts],
    numbers: dict[str, int],
    names: Mapping[int, str],
    settings: DataSettings,
    notes: list[str],
    predictions: Sequence[Facts] = (),
) -> ClassTable:
    """The classes of some label maps. Of two spellings of a segment's name, the truth's is taken."""
    require_classes(truths, names, settings)
    if background := find_background(truths, names, settings):
        notes.append(f"The background of the masks is {name_for(background)}; in predictions it is 0 (black).")
    labels = [*predictions, *truths]
    segments = (name for facts in labels for _, name in facts["segments"] if segment_key(name) in numbers)
    names = {numbers[segment_key(name)]: name for name in segments} | dict(names)
    held = [values_of(facts, numbers) for facts in labels]
    found = set().union(*held) - {0, settings.not_labelled}
    choice = settings.classes
    if not choice and 255 in found and 255 not in (*names, background):
        if found - {background} == {255}:
            notes.append("The masks are binary, 0 and 255; predictions will be too.")
        elif found == {1, 255} and not any({1, 255} <= values for values in held):
            choice = {names.get(1, "class 1"): [1, 255]}
            notes.append("Some binary masks use 1 and others 255. They are one class, written as 1.")
        else:
            notes.append("The value 255 is taken as a class. If it means 'not labelled', set data.not_labelled=255.")
    return build_table(
        found, names, choice, settings.not_labelled, background, sparse=bool(settings.sparse), segments=numbers
    )


def palette_clash(labels: Mapping[str, Facts]) -> str | None:
    """A message if one colour has two indices in palette masks, so that the indices cannot be the classes."""
    users: dict[int, dict[int, str]] = defaultdict(dict)
    for name, facts in labels.items():
        colours = [colour for _, colour in facts["palette"]]
        for index, colour in facts["palette"]:
            if index and colours.count(colour) == 1:
                users[colour].setdefault(index, name)
    for colour, names in users.items():
        if colour and len(names) > 1 and names.keys() != {1, 255}:
            places = " and ".join(f"index {index} in {name}" for index, name in names.items())
            return f"The palettes of the masks differ: #{colour:06x} is {places}. Save the masks as RGB."
    return None


def _check_segments(labels: Mapping[str, Facts], classes: ClassTable, listing: Listing) -> None:
    named = {name: dict(facts["segments"]) for name, facts in labels.items() if facts["segments"]}
    stated = {segment_key(name) for name in listing.names.values()}
    changes = {change for segments in named.values() for change in renumbering(segments, classes.segments).items()}
    if renumbered := any(number for _, number in changes):
        listing.notes.append("The files number their segments differently, so segments are matched by name.")
    painted = {value for value, number in changes if not number}  # the background's, in some files
    bare = [name for name in labels if name not in named and (renumbered or painted & set(labels[name]["values"]))]
    if bare and not classes.segments.keys() <= stated:
        listing.problems.append(
            f"Segments are matched by name here, and {some(bare)} have no names. "
            "Save them as .seg.nrrd, or give the value of each name in a dataset.json."
        )


def check_labels(
    labels: Mapping[str, Facts], training: Collection[str], listing: Listing, settings: DataSettings
) -> ClassTable:
    """The classes of the named label maps. What is wrong or surprising is added to `listing`."""
    problems, notes = listing.problems, listing.notes
    numbers = number_segments((dict(facts["segments"]) for facts in labels.values()), listing.names)
    try:
        classes = class_table(list(labels.values()), numbers, listing.names, settings, notes)
    except FewsegError as error:
        problems.append(str(error))
        return build_table((), {})
    present = {name: set(map(classes.index, values_of(facts, numbers))) for name, facts in labels.items()}
    if labels and len(classes) == 1:
        problems.append("The labels hold nothing but background. Check that they were exported with their contents.")
    elif blank := [name for name, indices in present.items() if indices == {0}]:
        notes.append(f"These labels are all background: {some(blank)}. If they are placeholders, remove them.")
    if training and all(name in labels for name in training):  # an unreadable label may hold the class
        for index in sorted(set(range(1, len(classes))).difference(*(present[name] for name in training))):
            problems.append(
                f"Class {classes.values[index]} ({classes.names[index]}) is absent from the training labels; it is "
                f"only in {some(name for name in labels if index in present[name])}. Label it in a "
                "training case, try another data.split_seed, or leave it out with data.classes."
            )
    if clash := palette_clash(labels):
        problems.append(clash)
    _check_segments(labels, classes, listing)
    return classes
