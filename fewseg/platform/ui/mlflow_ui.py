"""The MLflow UI on loopback, as `ui` starts it: `python -m fewseg.platform.ui.mlflow_ui PORT`.

`mlflow server` would add its Assistant, which offers a shell to every user of this machine, and a second process.
"""

import logging
import os
import sys
from typing import Any

from fewseg.files import home
from fewseg.platform.tracking import store
from fewseg.platform.ui import servers


def serve(port: int) -> None:
    servers.exit_with_parent()
    artifacts = (home() / "artifacts").as_uri()
    # MLflow's own way of configuring its workers. It must precede the import, which then adds the Host check.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = store.tracking_uri()
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = artifacts
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    store.client()
    from mlflow.server import app
    from werkzeug.serving import make_server

    @app.after_request
    def confine(response: Any) -> Any:
        response.headers.add("Content-Security-Policy", servers.CONTENT_POLICY)
        return response

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    make_server(servers.LOOPBACK, port, app, threaded=True).serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
