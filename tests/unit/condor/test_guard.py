import classad2
import pytest

from archiver.condor import guard

DOUBLING = "A0 = 1\n" + "".join(f"A{n + 1} = A{n} + A{n}\n" for n in range(25))
CMS_REQUESTS = """X = WMCore_ResizeJob ? (EstimatedSingleCoreMins / RequestCpus + 15) : OriginalMaxWallTimeMins
RequestCpus = WMCore_ResizeJob ? RequestResizedCpus : OriginalCpus
RequestResizedCpus = (Cpus > MaxCores) ? MaxCores : ((Cpus < MinCores) ? MinCores : JobCpus)
JobCpus = ((JobStatus =!= 1) && (JobStatus =!= 5) && !isUndefined(MATCH_Cpus)) ? int(MATCH_Cpus) : OriginalCpus
OriginalCpus = 4"""


def value(expression, ad):
    return classad2.parseOne(f"{DOUBLING}{ad}\nResult = {expression}", classad2.ParserType.Old).eval("Result")


@pytest.mark.parametrize(
    "ad",
    [
        "Y = A25",
        "X = -1.5e10",
        r'X = "A25 \" [self].é \d"',
        'X = { "a", 1, true, undefined }',
        "X = ifThenElse(Usage =!= undefined, Usage, 128)\nUsage = (Size + 1023) / 1024\nSize = 9",
        "X = isUndefined(TARGET.TotalCpus) ? MY.Y : TARGET.TotalCpus\nY = split(Z)[0]",
        'X = eval("A25")',  # a projection evaluates nothing
        "X = A4",
        CMS_REQUESTS,
    ],
)
def test_ordinary_expressions_are_projected(ad):
    assert value(guard.safe_to_project(["W", "X"]), ad) is True


@pytest.mark.parametrize(
    "ad",
    [
        *(f"X = {text}" for text in ("A25", "A7", "MY.A25", "{ 1, A25 }", "[ a = A25 ]", "size(A25)", ".A25", "X + X")),
        *(f"X = {name}" for name in ("self", "MY", "parent", "ROOT", "toplevel", "MY.self")),
        'X = strcat("a\\b", A25, "c")',
        'X = eval("A25").y',
        'X = TARGET.y\nTARGET = eval("A25")',
        "X = 'true'\ntrue = A25",
        "X = " + " + ".join(["A1"] * 300),
    ],
    ids=lambda ad: ad[:30],
)
def test_whatever_could_lead_far_is_not(ad):
    assert value(guard.safe_to_project(["W", "X"]), ad) is False


def test_constraints_read_only_what_is_written_out():
    ad = 'N = 12\nS = "a"\nB = true\nRefN = N\nRefS = S\nRefB = B\nJoined = "a" == S ? "b" : "c"'
    assert [value(guard.number(name), ad) for name in ("N", "RefN")] == [12, classad2.Value.Error]
    assert [value(guard.string(name), ad) for name in ("S", "RefS", "Joined", "Absent")] == ["a", "", "", ""]
    assert [value(guard.is_true(name), ad) for name in ("B", "RefB")] == [True, False]
    assert [value(guard.are_whole_numbers("N", name), ad) for name in ("N", "RefN")] == [True, False]
