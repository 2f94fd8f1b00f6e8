from pathlib import Path
from typing import Annotated

import typer

from fewseg.cli._app import Json, app, emit

data_app = typer.Typer(no_args_is_help=True, help="Move data sets.")
app.add_typer(data_app, name="data")


@data_app.command()
def push(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="The data set's folder.")],
    prefix: Annotated[str, typer.Argument(metavar="S3_PREFIX", help="Where to, as s3://BUCKET/PREFIX.")],
    as_json: Json = False,
) -> None:
    """Upload a data set to S3. Run again after a break, it sends only what is missing; it never overwrites."""
    from fewseg.platform import s3

    result = s3.push(data, prefix)
    sent = f"Uploaded {result['uploaded']} files ({result['bytes'] / 1e6:.1f} MB); {result['skipped']} were there."
    emit(result, as_json, sent, f"Next: fewseg train {result['prefix']} --address http://HOST:8265")
