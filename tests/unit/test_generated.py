from archiver.generate import generated_files
from tests.lab.support import CHECKOUT


def test_the_generated_files_are_current():
    wanted = generated_files(CHECKOUT)
    stale = [path.name for path, content in wanted.items() if not path.exists() or path.read_bytes() != content]
    leftovers = [
        path.name for folder in ("mappings", "kibana") for path in (CHECKOUT / folder).iterdir() if path not in wanted
    ]
    assert (stale, leftovers) == ([], []), "run `make generate`"
