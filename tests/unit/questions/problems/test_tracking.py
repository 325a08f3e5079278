"""From what each sample shows to what is listed, raised and told."""

from archiver.daemon.notices import news_for
from archiver.questions.problems.condition import Finding
from archiver.questions.problems.conditions import CONDITIONS
from archiver.questions.problems.tracking import Verdict, follow
from archiver.state.problem_memory import ProblemMemory

START, INTERVAL, HOUR = 1_800_000_000, 150, 3600


class Daemon:
    """Takes samples of one kind of problem, and notes each message as the sample's number and its news."""

    def __init__(self, kind="schedd_silent"):
        self.condition, self.memory, self.told = CONDITIONS[kind], ProblemMemory(), None
        self.samples, self.messages, self.can_send = 0, [], True

    def sample(self, *subjects, is_known=True):
        now = START + self.samples * INTERVAL
        problems = [self.condition.problem(Finding({self.condition.labels[-1]: name}, name, now)) for name in subjects]
        verdict = Verdict({problem.key: problem for problem in problems}, {self.condition.kind} if is_known else set())
        self.memory = follow(self.memory, verdict, now)
        news, told = news_for(self.told, self.memory, now)
        if self.can_send or not news:
            self.told = told
            self.messages += [(self.samples, [("-" if each.until else "+") + each.subject for each in news])] * bool(
                news
            )
        self.samples += 1
        return "x" if self.memory.listed else "."

    def follow(self, pattern):
        """`x` is a sample that shows the problem, `.` one that does not, and `?` one that cannot tell."""
        return "".join(self.sample(*["a"] * (mark == "x"), is_known=mark != "?") for mark in pattern)


def test_a_problem_is_listed_at_once_told_at_its_second_sample_and_over_after_six_clear_ones():
    daemon = Daemon()
    assert daemon.follow("..xxxx........") == "..xxxx........"
    assert daemon.messages == [(3, ["+a"]), (11, ["-a"])]
    [ended] = (watch.problem for watch in daemon.memory.ended.values())
    assert (ended.since, ended.until) == (START + 2 * INTERVAL, START + 6 * INTERVAL)


def test_a_single_sample_tells_nobody():
    daemon = Daemon()
    daemon.follow("x......x......")
    assert daemon.messages == []


def test_the_same_data_seen_twice_confirms_nothing():
    daemon = Daemon()
    for _ in range(3):
        daemon.sample("a")
        daemon.samples = 0
    assert daemon.messages == []


def test_what_cannot_be_known_ends_nothing_for_a_day():
    daemon = Daemon()
    assert daemon.follow("xx" + "?" * 570) == "x" * 572
    assert daemon.messages == [(1, ["+a"])]
    assert daemon.follow("?" * 12).endswith(".")


def test_idle_cores_are_a_problem_only_after_half_an_hour_without_a_break():
    daemon = Daemon("idle_cores")
    assert daemon.follow("x" * 12 + "." + "x" * 14) == "." * 25 + "xx"
    assert daemon.messages == [(26, ["+a"])]
    assert daemon.memory.listed[0].since == START + 13 * INTERVAL


def test_a_problem_that_comes_and_goes_all_day_makes_few_messages():
    for clear, messages in {1: 1, 5: 1, 10: 3, 30: 5}.items():
        daemon = Daemon()
        daemon.follow((("xx" + "." * clear) * 600)[:576])
        assert (clear, len(daemon.messages)) == (clear, messages)


def test_200_hosts_make_one_message_or_four_an_hour_if_they_come_one_by_one():
    hosts = [f"wn{number}" for number in range(200)]
    together, singly = Daemon("host_fails_jobs"), Daemon("host_fails_jobs")
    for number in range(240):
        together.sample(*hosts)
        singly.sample(*hosts[: number + 1])
    assert [len(news) for _, news in together.messages] == [200]
    assert sorted(name for _, news in singly.messages for name in news) == sorted(f"+{host}" for host in hosts)
    assert len(singly.messages) <= 4 * 240 * INTERVAL / HOUR


def test_a_receiver_that_was_away_gets_each_problem_once_as_it_now_stands():
    daemon = Daemon()
    daemon.sample()
    daemon.can_send = False
    for subjects in [("a", "b")] * 2 + [("b",)] * 7:
        daemon.sample(*subjects)
    daemon.can_send = True
    daemon.sample("b"), daemon.sample("b")
    assert daemon.messages == [(10, ["+b", "-a"])]


def test_a_new_receiver_is_told_the_present_and_not_the_past():
    daemon = Daemon()
    for subjects in [("a", "b")] * 2 + [("b",)] * 7:
        daemon.sample(*subjects)
    daemon.told, daemon.messages = None, []
    daemon.sample("b")
    assert daemon.messages == [(9, ["+b"])]
