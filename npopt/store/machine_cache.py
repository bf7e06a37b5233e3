"""Files that are slow to make and the same for every study, kept in the user's cache folder."""

from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from npopt.store.files import store


def cached_file(name: str, make: Callable[[], bytes]) -> Path | None:
    """The name must change with the content. None if it cannot be kept, as in a read-only home."""
    path = user_cache_path("npopt") / name
    try:
        if not path.is_file():
            # First, so that nothing is made that cannot be kept.
            path.parent.mkdir(parents=True, exist_ok=True)
            store(path, make())
    except OSError:
        return None
    return path
