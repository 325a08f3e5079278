import sys

from archiver.cli.output import print_table


def test_a_piped_table_wraps_long_messages_and_keeps_names_whole(capsys):
    task, words = "/" + "task" * 30, [f"word{number}" for number in range(100)]
    print_table(["Task", "Reason"], [[task, " ".join(words)]])
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= len(task) + 3 + 80
    assert " ".join(lines[2:]).split() == [task, *words]


def test_a_table_that_fits_has_names_on_the_left_and_figures_on_the_right(capsys):
    print_table(["User", "Core hours", "Jobs"], [["日本", 5, 12_000], ["ann lee", 1200, 3]])
    assert capsys.readouterr().out.splitlines() == [
        "User      Core hours     Jobs",
        "─────────────────────────────",
        "日本               5   12,000",
        "ann lee        1,200        3",
    ]


def test_a_narrow_terminal_wraps_other_columns_before_it_splits_a_name(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    row = ["schedd:ap1.example.org", "2026-12-30 00:00:24Z", "12 s", 0, 0, 0, 0]
    print_table(["Source", "Last success", "Lag", "Backlog", "Gaps", "Dead letters", "Parked"], [row])
    assert {"schedd:ap1.example.org", "2026-12-30", "00:00:24Z", "Parked"} <= set(
        capsys.readouterr().out.replace("\x1b", " ").replace("[1m", "").split()
    )


def test_figures_that_do_not_fit_go_on_below_and_none_is_split(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setenv("TERM", "unknown")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    figures = [1_000_000 + number for number in range(6)]
    print_table(["Department", *["Core hours"] * 6], [["High Energy Physics", *figures]])
    words = capsys.readouterr().out.split()
    assert [word for word in words if word[0].isdigit()] == [f"{figure:,}" for figure in figures]
    assert words.count("Physics") == 2
