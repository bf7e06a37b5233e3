"""`npopt ui`."""

import threading
import webbrowser
from pathlib import Path

from npopt.cli.terminal import ProgressBar
from npopt.errors import InputError, NpoptError
from npopt.redaction import redacted
from npopt.store.record import Record, find_record, stored_names
from npopt.tracking import ui
from npopt.tracking.destination import chosen_uri, is_database
from npopt.tracking.follower import catch_up


def browse(root: Path, name: str | None, port: int | None, browser: bool) -> None:
    names, uri = stored_names(root), chosen_uri()
    if not names:
        raise InputError(f"There is no study in {root}. Start one with `npopt run quick`.")
    shown, port = find_record(root, name or names[-1]), ui.free_port(port)
    with ProgressBar() as progress:
        catch_up([Record(root, each) for each in names], progress, always=True)
    if uri and not is_database(uri):
        print(f"The runs are on the server that MLFLOW_TRACKING_URI names: {redacted(uri, uri)}")
        return
    with ui.serving(root, port) as (address, server):
        link = ui.runs_table(address, shown)
        print(f"The runs of {shown.name} (Ctrl-C stops the server):\n{link}", flush=True)
        if browser:
            # Some browsers hold the caller until they close.
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        server.wait()
    raise NpoptError("The MLflow server stopped.")
