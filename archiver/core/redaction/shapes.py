"""Finds the secrets that their own shape gives away: tokens, private keys and the logins in URLs."""

import re
from collections.abc import Iterator

from archiver.core.redaction.named import Span

_BASE62, _BASE64_URL = "[A-Za-z0-9]", "[A-Za-z0-9_-]"
_GITLAB = rf"{_BASE64_URL}{{20,}}(?:\.\w++)*"
# Patterns by a lower-case mark that each token holds. Lengths are lower bounds, since issuers lengthen tokens.
_TOKENS = {
    "eyj": rf"eyJ{_BASE64_URL}{{8,}}+\.{_BASE64_URL}*+(?:\.{_BASE64_URL}*+){{1,3}}",  # JSON web tokens, as SciTokens
    "gh": rf"gh[pousr]_{_BASE62}{{20,}}",  # GitHub
    "_pat_": rf"(?:github|dckr)_pat_{_BASE64_URL}{{20,}}",  # GitHub, Docker
    "glpat-": rf"glpat-{_GITLAB}",
    "glptt-": rf"glptt-{_GITLAB}",
    "glcbt-": rf"glcbt-{_GITLAB}",
    "gldt-": rf"gldt-{_GITLAB}",
    "glrt-": rf"glrt-{_GITLAB}",
    "kia": r"AKIA[A-Z0-9]{16}\b(?:[ :,][A-Za-z0-9/+]{40}(?![\w/+]))?",  # AWS, perhaps with the key's secret part
    "asia": r"ASIA[A-Z0-9]{16}\b(?:[ :,][A-Za-z0-9/+]{40}(?![\w/+]))?",
    "xox": r"xox[a-z][-.][A-Za-z0-9.-]{10,}",  # Slack
    "xapp-": r"xapp-\d-[A-Za-z0-9-]{10,}",
    "hf_": rf"hf_{_BASE62}{{30,}}",  # Hugging Face
    "sk-": rf"sk-(?:(?:ant|proj|svcacct|admin|or)-{_BASE64_URL}{{20,}}|{_BASE62}{{20,}})",  # OpenAI, Anthropic
    "k_live_": rf"[sr]k_live_{_BASE62}{{16,}}",  # Stripe
    "gsk_": rf"gsk_{_BASE62}{{40,}}",  # Groq
    "aiza": rf"AIza{_BASE64_URL}{{30,}}",  # Google
    "ya29.": r"ya29\.[A-Za-z0-9_.-]{20,}",
    "gocspx-": rf"GOCSPX-{_BASE64_URL}{{20,}}",
    "hv": rf"hv[sbr]\.(?=[a-z0-9_-]{{0,24}}[A-Z]){_BASE64_URL}{{24,}}",  # Vault
    "pypi-": rf"pypi-Ag{_BASE64_URL}{{20,}}",
    "npm_": rf"npm_{_BASE62}{{30,}}",
    "mda": r"MDA[A-Za-z0-9]{2}[GWm2]xvY2F0aW9u[A-Za-z0-9_+/=%-]{16,}",  # a macaroon, as dCache and XRootD give
    "zteos64:": r"zteos64:[A-Za-z0-9_+/=%-]{16,}",  # EOS
    "age-secret": r"AGE-SECRET-KEY-1[A-Z0-9]{20,}",
}
_PRIVATE_KEY = r"PRIVATE'? '?KEY(?:'? '?BLOCK)?-----"
_PEM_LABEL = rf"[A-Z0-9' ]{{1,40}}?{_PRIVATE_KEY}"
_PEM_REST = rf"(?s:.*?)(?:-----END{_PEM_LABEL}|\Z)"
_OTHERS = {
    "key": rf"-----BEGIN{_PEM_LABEL}{_PEM_REST}",
    "]-type:": rf"\[redacted\]-Type:{_PEM_REST}",  # schemas 1 and 2 kept a key from the hyphen of `Proc-Type` on
    ">#": r"(?<=>#)\d{1,20}#\d{1,20}#(?:\[[^\]]{0,2000}\])?[0-9a-fA-F]{16,}",  # a claim id's private part
    "/bot": r"(?<=api\.telegram\.org/bot)\d{5,20}:[\w-]{20,}",
    "hooks": r"(?:(?<=hooks\.slack\.com/services/)|(?<=discord\.com/api/webhooks/))[\w/-]{20,}",
}
TOKEN_MARKS = (*_TOKENS, *_OTHERS)
# A token starts a word, or follows an escaped character in a URL.
_TOKEN = re.compile(
    rf"(?:(?<![\w-])|(?<=%[0-9A-F]{{2}}))(?:{'|'.join(_TOKENS.values())})|{'|'.join(_OTHERS.values())}", re.ASCII
)

LOGIN_MARKS = ("://", "@tcp(")
_AT = r"@(?!sha256:)"  # an image's digest follows no login
_IN_URL = r"""(?:'[ \t]++'|(?!://|"[,;:)\]}])\S)"""
_PORT = r"""\d{0,5}(?:/|[,;"?#][^@/\s]{0,200}+(?!@))"""
_LOGIN = re.compile(
    rf"""://[^\s:/"'\[]{{0,128}}+:(?!{_PORT})
        (?: ((?:(?!/){_IN_URL})+)(?={_AT}[\w-]++\.)  # up to the host, since the path may have an @ as well
          | ({_IN_URL}+)(?={_AT}) )                  # a password may hold any character, even a slash
      | (?:(?<=http)|(?<=https))://([^\s:/"'?\#]+)(?={_AT}[^\s/@]*+(?!@))  # on the web, a login alone is a token
      | (?<![^\s="'])\w++:([^\s:]+)(?=@tcp\()        # as Go's MySQL driver takes it
    """,
    re.VERBOSE,
)


def tokens(text: str) -> Iterator[Span]:
    return (match.span() for match in _TOKEN.finditer(text))


def url_logins(text: str) -> Iterator[Span]:
    """Yield the password of each URL. The user's name stays."""
    return (match.span(match.lastindex or 0) for match in (_LOGIN.finditer(text) if "@" in text else ()))
