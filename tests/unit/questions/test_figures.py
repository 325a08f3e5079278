import pytest

from archiver.questions.figures import Spread, spread
from archiver.questions.suspects import fisher_p_value


def test_fishers_test_gives_the_known_values():
    assert fisher_p_value(4, 4, 4, 8) == pytest.approx(1 / 70)
    assert fisher_p_value(3, 4, 4, 8) == pytest.approx(17 / 70)
    assert fisher_p_value(60_000, 10**6, 10**5, 2 * 10**6) < 1e-100


def test_spread():
    assert spread(range(1, 21)) == Spread(total=210, min=1, median=10, p95=19, max=20)
    assert spread([]) is None
