from archiver.questions.advise.question import comment


def test_a_quoted_command_stays_readable_and_cannot_run():
    assert comment("Run `condor-archiver reprocess`.\n$(x)") == "# Run 'condor-archiver reprocess'.??(x)"
