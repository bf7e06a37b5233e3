import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from npopt.core.errors import InputError
from npopt.store.files import write_whole, writing_whole


def test_a_write_protected_file_is_refused_even_through_a_link(tmp_path):
    (tmp_path / "kept").write_bytes(b"old")
    (tmp_path / "kept").chmod(0o444)
    (tmp_path / "link").symlink_to("kept")
    for name in ("kept", "link"):
        with pytest.raises(InputError, match="write-protected"):
            write_whole(tmp_path / name, b"new")
    assert (tmp_path / "kept").read_bytes() == b"old"


def test_a_link_stays_a_link_and_a_private_file_private(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_whole(tmp_path / "link", b"first")
    (tmp_path / "target").chmod(0o600)
    write_whole(tmp_path / "link", b"second")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_bytes() == b"second"
    assert stat.S_IMODE((tmp_path / "target").stat().st_mode) == 0o600


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        with writing_whole(pipe) as file:
            file.write(b"?bc")
            file.seek(0)
            file.write(b"a")
    assert received.result() == b"abc" and pipe.is_fifo()
