"""The files that cover a whole folder of predictions: the table of volumes, and the review page."""

from dataclasses import replace

from fewseg.console import track
from fewseg.errors import FewsegError
from fewseg.files import csv_text
from fewseg.imaging.render.review_page import Card, pictures_of, review_page
from fewseg.trainers.inference.out_folder import Contents, OutFolder

DRAWN = 100
"""The most scans that the page has pictures of. This bounds its size, and the time to read them again."""


def volumes_table(contents: Contents) -> bytes:
    rows = [
        {"case": receipt.case, "value": row["value"], "class": row["name"], "voxels": row["voxels"], "ml": row["ml"]}
        | {"estimated_dice": row["estimated_dice"], "case_estimated_dice": receipt.estimated_dice}
        | {"removed_voxels": row["removed_voxels"], "flags": " ".join(receipt.flags)}
        for receipt in contents.receipts
        for row in receipt.rows
    ]
    return csv_text(rows).encode("utf-8-sig")


def review(out: OutFolder, contents: Contents) -> bytes:
    """Pictures are drawn from the files as they are now, so that no copy of a scan has to be kept for them."""
    receipts = contents.worst_first
    cards = {one.output: Card(one.case, one.estimated_dice, one.flags, one.rows) for one in receipts}
    for receipt in track(sorted(receipts, key=lambda one: not one.flags)[:DRAWN], "Drawing"):
        card = cards[receipt.output]
        try:
            cards[receipt.output] = replace(card, pictures=pictures_of(*out.read(receipt)))
        except (FewsegError, OSError) as error:
            cards[receipt.output] = replace(card, fault=str(error))
    page = review_page(list(cards.values()), contents.failures, contents.basis)
    return page.encode(errors="replace")  # a file's name need not be valid text
