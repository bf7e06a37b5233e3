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
    records = [record for record in (Record(root, each) for each in stored_names(root)) if record.has_trials()]
    if not records:
        raise InputError(f"There is no study with trials in {root}. Start one with `npopt run quick`.")
    shown, port, uri = find_record(root, name) if name else records[-1], ui.free_port(port), chosen_uri()
    with ProgressBar() as progress:
        catch_up(records, progress, always=True)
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
