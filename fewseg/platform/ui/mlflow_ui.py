"""The MLflow UI on loopback, as `ui` starts it: `python -m fewseg.platform.ui.mlflow_ui PORT`.

`mlflow server` adds its Assistant, which offers a shell to every user of this machine, unless it is run on a server
that MLflow advises against; and it cannot send a content policy. So this module serves MLflow's Flask app itself. That
app, and the two variables that configure it, are not public interfaces.
"""

import logging
import os
import sys
from http import HTTPStatus
from typing import Any

from fewseg.files import home
from fewseg.platform.tracking import store
from fewseg.platform.ui import servers


def serve(port: int) -> None:
    servers.exit_with_parent()
    # As `mlflow server` configures its workers. It must precede the import, which then adds the Host and origin checks.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = store.tracking_uri()
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = (home() / "artifacts").as_uri()
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    store.client()
    from mlflow.server import app
    from werkzeug.serving import make_server

    @app.after_request
    def add_content_policy(response: Any) -> Any:
        response.headers.add("Content-Security-Policy", servers.CONTENT_POLICY)
        return response

    if not _checks_hosts(app):
        sys.exit(
            "This MLflow would answer under any host name. Unset the MLFLOW_SERVER_ variables that allow it, "
            "install the MLflow of constraints.txt, or start your own and give --mlflow-url."
        )
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    make_server(servers.LOOPBACK, port, app, threaded=True).serve_forever()


def _checks_hosts(app: Any) -> bool:
    """A later MLflow that reads other variables would drop its checks in silence. This opens no socket."""
    return app.test_client().get("/", headers={"Host": "self-test.invalid"}).status_code == HTTPStatus.FORBIDDEN


if __name__ == "__main__":
    serve(int(sys.argv[1]))
