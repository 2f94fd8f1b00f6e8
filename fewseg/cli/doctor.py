import typer

from fewseg.cli._app import Json, app, emit


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check versions, devices, store, cluster and S3. The output is safe to paste into a public report."""
    from fewseg.platform.commands import diagnosis

    report = diagnosis.doctor()
    versions = ", ".join(f"{name} {version or 'missing'}" for name, version in report["versions"].items())
    lines = [f"{one['state']:<8}{one['topic']:<8}{one['detail']}" for one in report["findings"]]
    emit(report, as_json, versions, "", *lines, "", f"Problems: {len(report['problems']) or 'none'}.")
    raise typer.Exit(2 if report["problems"] else 0)
