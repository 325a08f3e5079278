from archiver.questions.meanings import exit_meaning, reason_meaning


def test_meanings():
    assert "SIGKILL" in exit_meaning(137)
    assert "could not be read" in exit_meaning(8021, is_cms=True)
    assert "program's own" in exit_meaning(8021)
    assert reason_meaning(34, 104) == "it used more disk than it requested"
    assert reason_meaning(6, 2).endswith("No such file or directory")
    assert reason_meaning(999) is None
