"""Which of the collector's accounting ads count, with several negotiators."""

from archiver.config import Config
from archiver.ingest.pools import Collector
from archiver.ingest.sampling import negotiators
from archiver.ingest.sampling.kind import SamplingContext
from archiver.records.jobs.normalise import Normaliser

NOW = 1_800_000_000


def account(negotiator, name, age, cores):
    return {"negotiatorname": negotiator, "name": name, "lastupdate": NOW - age, "weightedresourcesused": cores}


def test_each_negotiators_ads_are_judged_by_its_own_last_cycle(monkeypatch):
    periods = {"quick": 60, "slow": 400, "crashed": 60}
    groups = [account("quick", "<none>", 5, 6), account("slow", "<none>", 700, 4), account("crashed", "<none>", 700, 9)]
    answers = [
        [{"name": name, "lastnegotiationcycleperiod0": period} for name, period in periods.items()],
        [*groups, account("quick", "late", 65, 1), account("quick", "deleted", 65, 2)],
        [*groups, account("quick", "late", 5, 0), account("quick", "deleted", 65, 2)],
        [
            *(account("quick", "ann@x", 5, 6), account("quick", "bob@x", 65, 12)),
            *(account("slow", "bob@x", 700, 4), account("crashed", "cy@x", 700, 9)),
        ],
    ]
    monkeypatch.setattr(negotiators, "query_collector", lambda *_: answers.pop(0))
    monkeypatch.setattr(negotiators, "evaluated_values", iter)
    monkeypatch.setattr(negotiators, "_SECONDS_TO_SEND_GROUPS", 0)
    context = SamplingContext(Config(pool=["cm"]), Normaliser(Config()), NOW, {"cm": Collector("cm", [])}, {})
    [(read, *_)] = negotiators.NEGOTIATORS.reader.queries(context).values()
    rows = [row.fields() for rows in read().values() for row in rows if row.level != "negotiator"]
    assert {
        (row["NegotiatorName"], row.get("UserName") or row["Group"]): row["WeightedResourcesUsed"] for row in rows
    } == {
        ("quick", "ann"): 6,
        ("quick", "bob"): 0,
        ("quick", "<none>"): 6,
        ("quick", "late"): 0,
        ("slow", "bob"): 4,
        ("slow", "<none>"): 4,
    }
