"""Follows a site's links as a visitor would, and notes what no page may show."""

import re
from collections import Counter, deque
from html import unescape
from urllib.parse import parse_qs, urlsplit

_UNWANTED = re.compile(
    r"`|condor-archiver [a-z]|(?<!\S)--[a-z]{2}|Kibana|No data|part of this page is missing|\b0\.00\d"
)
_TIMES = {"since", "until", "month"}
_VIEWS = {"tz", "order", "table", "page"}  # these show the same figures in another way


def words(html):
    """Return the text of a page's content, without the lines that are there to be copied."""
    content = re.sub(r"<pre.*?</pre>", "", html.partition('id="content"')[2].partition(">")[2], flags=re.DOTALL)
    return unescape(re.sub(r"<[^>]*>", "", content.replace("</td>", " ")))


def _kind_of(address):
    parts = urlsplit(address)
    given, (page, *name) = parse_qs(parts.query), parts.path[1:].split("/", 1)
    values = [given.get(key, [""])[0] for key in ("state", "format")]
    views = _VIEWS & given.keys()
    return page, name[0] if page == "dashboard" else bool(name), *values, frozenset(views or given.keys() - _TIMES)


def _faults_of(html):
    yield from _UNWANTED.findall(words(html))
    caveats = Counter(re.findall(r'<p class="(?:warning|note)">(.*?)</p>', html))
    yield from (f"twice: {text}" for text, times in caveats.items() if times > 1 and len(text) > 60)


def crawl(get, per_kind, depth):
    """Return the faults by address, and all the addresses that were opened. `get` returns a status and a text.

    Links that differ only in their names and times are of one kind, of which the first `per_kind` are followed.
    """
    faults, kinds, opened, waiting = {}, Counter(), {"/"}, deque([("/", "", 0)])
    while waiting:
        address, source, clicks = waiting.popleft()
        status, html = get(address)
        if found := [f"status {status}, from {source}"] if status != 200 else list(_faults_of(html)):
            faults[address] = found
        is_last = clicks == depth or _VIEWS & parse_qs(urlsplit(address).query).keys()
        for link in () if is_last else map(unescape, re.findall(r'<a [^>]*href="(/[^"#]*)', html)):
            # A job's page differs with the job's state, and the reasons for waiting name jobs in each.
            kind = link if link.startswith("/job/") and address == "/why" else _kind_of(link)
            if link not in opened and kinds[kind] < per_kind:
                kinds[kind] += 1
                opened.add(link)
                waiting.append((link, address, clicks + 1))
    return faults, opened
