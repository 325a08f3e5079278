import pytest

from archiver.core.errors import UsageError
from archiver.output.destination import destination


def write_and_fail(path):
    with destination(path) as stream:
        stream.write(b"half")
        raise KeyError


def test_a_failure_leaves_the_older_file_and_no_draft(tmp_path):
    (path := tmp_path / "out").write_text("older")
    with pytest.raises(KeyError):
        write_and_fail(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("older", [path])


def test_a_file_behind_links_is_replaced_whole_or_not_at_all(tmp_path):
    (tmp_path / "data").mkdir()
    (target := tmp_path / "data/out").write_text("older")
    (tmp_path / "data/latest").symlink_to("out")
    (link := tmp_path / "link").symlink_to("data/latest")
    with pytest.raises(KeyError):
        write_and_fail(link)
    assert target.read_text() == "older"
    with destination(link) as stream:
        stream.write(b"newer")
    assert (target.read_text(), link.is_symlink(), len(list(tmp_path.rglob("*")))) == ("newer", True, 4)


def test_a_file_that_cannot_be_replaced_is_overwritten_once_the_rest_is_whole(tmp_path, monkeypatch):
    (path := tmp_path / "out").write_text("older and longer")
    inode = path.stat().st_ino
    monkeypatch.setattr("os.geteuid", lambda: path.stat().st_uid + 1)  # the file is another user's
    with pytest.raises(KeyError):
        write_and_fail(path)
    assert path.read_text() == "older and longer"
    with destination(path) as stream:
        stream.write(b"newer")
    assert (path.read_text(), path.stat().st_ino) == ("newer", inode)


def test_a_link_to_a_free_name_gets_no_half_file_and_a_loop_is_refused(tmp_path):
    (link := tmp_path / "link").symlink_to("out")
    with pytest.raises(KeyError):
        write_and_fail(link)
    assert list(tmp_path.iterdir()) == [link]
    (tmp_path / "out").symlink_to("link")
    with pytest.raises(UsageError, match="symbolic links"):
        write_and_fail(link)


def test_a_file_that_the_shell_has_opened_is_written_and_not_replaced(tmp_path):
    with (tmp_path / "out").open("w+") as opened:
        (link := tmp_path / "stdout").symlink_to(f"/proc/self/fd/{opened.fileno()}")
        with destination(link) as stream:
            stream.write(b"rows")
        assert opened.read() == "rows"
