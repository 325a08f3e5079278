from archiver.classad.formats.framing import read_raw_ads
from archiver.classad.model import Format, RawAd
from archiver.config import Config
from archiver.ingest.conversion import Converter
from archiver.output.history_file import history_lines

CONVERTER = Converter(Config(), archiving=False)


def test_real_ads_survive_being_restored(shared_ads, tmp_path):
    def read(path):
        with path.open("rb") as stream:
            return [each.body for each in CONVERTER.convert(read_raw_ads(stream, "test"), "test").documents]

    for name in ("cms-crab3-history-8.3.long", "chtc-history-banners-24.9.hist", "chtc-octal-escapes-8.5.5.newads"):
        jobs = read(shared_ads / "jobs" / name)
        (tmp_path / name).write_text("\n".join(history_lines(jobs)) + "\n")
        assert jobs
        assert read(tmp_path / name) == jobs


def test_no_name_or_value_adds_a_line_to_a_restored_ad():
    ad = '{"GlobalJobId": "a#1.0#1700000000", "Owner": "x\\n*** y", "a\\nb = 1": 2, "RequestCpus": "many"}'
    (document,) = CONVERTER.convert([RawAd(ad, "test", form=Format.JSON)], "test").documents
    lines = "\n".join(history_lines([document.body])).splitlines()
    assert [line.split()[0] for line in lines] == ["GlobalJobId", "Owner", "RequestCpus", "***"]
