import pytest

from archiver.render.destination import destination


def write_and_fail(path):
    with destination(path) as stream:
        stream.write(b"half")
        raise KeyError


def test_a_failure_leaves_the_older_file_and_no_draft(tmp_path):
    (path := tmp_path / "out").write_text("older")
    with pytest.raises(KeyError):
        write_and_fail(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("older", [path])


def test_a_file_that_the_shell_has_opened_is_written_and_not_replaced(tmp_path):
    with (tmp_path / "out").open("w+") as opened:
        (link := tmp_path / "stdout").symlink_to(f"/proc/self/fd/{opened.fileno()}")
        with destination(link) as stream:
            stream.write(b"rows")
        assert opened.read() == "rows"
