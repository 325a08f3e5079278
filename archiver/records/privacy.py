"""Dropping and pseudonymising attributes. It happens before anything is derived, so nothing derived can leak them."""

import hmac
import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import partial
from typing import Any

from archiver.ads.limits import ESSENTIAL
from archiver.ads.model import Ad
from archiver.ads.secrets import rewrite_text
from archiver.config.settings import Privacy

PEOPLE = (
    *("Owner", "User", "OsUser", "AcctGroupUser", "NotifyUser", "RemoteOwner", "RemoteUser", "AuthTokenSubject"),
    *("X509UserProxySubject", "X509UserProxyEmail", "X509UserProxyFQAN", "CRAB_UserHN", "CRAB_UserDN", "bps_operator"),
)
_MAX_NAMES = 50
_ANY_CASE_FROM = 4  # characters: in another case, a shorter name is more likely another word
_PSEUDONYM = re.compile(r"anon-[0-9a-f]{16}")
# Whoever held, released or removed the job, who need not be its owner.
_ACTOR = re.compile(r"\bby user ([^\s)]{1,100})")
_REASONS = ("removereason", "holdreason", "lastholdreason", "releasereason")


def _matcher(globs: Iterable[str]) -> re.Pattern[str] | None:
    patterns = [translate(name.lower()) for glob in globs for name in (PEOPLE if glob == "@people" else [glob])]
    return re.compile("|".join(patterns)) if patterns else None


def _private_texts(ad: Ad, hidden: set[str]) -> list[str]:
    """What must not be mentioned anywhere in the ad, shortest first."""
    values = [ad.values.get(name) for name in hidden]
    texts = {item for value in values for item in (value if type(value) is list else [value]) if type(item) is str}
    if "user" in hidden and type(user := ad.values.get("user")) is str:
        texts.add(user.partition("@")[0])
    if not hidden.isdisjoint(("owner", "user")):
        texts.update(_ACTOR.findall(" ".join(str(ad.values.get(name)) for name in _REASONS)))
    return sorted(filter(None, texts), key=lambda text: (len(text), text))[:_MAX_NAMES]


class PrivacyRules:
    def __init__(self, settings: Privacy) -> None:
        self._drop, self._allow, self._hide = map(_matcher, (settings.drop, settings.allow, settings.pseudonymise))
        self._key = (settings.secret("key") or "").encode() if self._hide else b""
        self.active = bool(self._drop or self._allow or self._hide)

    def pseudonym(self, text: str) -> str:
        return "anon-" + hmac.digest(self._key, text.encode(), "sha256")[:8].hex()

    def user_as_stored(self, name: str) -> list[str]:
        """What to search for to find this user, who may be given by name or by pseudonym."""
        return [name, self.pseudonym(name)] if self._hide else [name]

    def apply(self, ad: Ad) -> None:
        if not self.active:
            return
        # Names are gathered first: a dropped `Owner` is still in `Iwd`.
        hidden = {name for name in (*ad.values, *ad.expressions) if self._hides(name)}
        texts = _private_texts(ad, hidden)
        for name in [*ad.values, *ad.expressions]:
            if self._withholds(name) or (name in hidden and type(ad.values.get(name)) is not str):
                ad.withhold(name)
        kept = [(number, line) for number, line in ad.unparsed if not self._conceals_line(line)]
        ad.withheld.update(f"line {number}" for number, _ in set(ad.unparsed) - set(kept))
        ad.unparsed = kept
        if texts:
            whole = {name: self.pseudonym(ad.values[name]) for name in hidden if ad.values.get(name)}
            essential = {name: ad.values[name] for name in ESSENTIAL & ad.values.keys()}
            rewrite_text(ad, self._mention_hider(texts[::-1]))
            ad.values |= whole | essential

    def _mention_hider(self, texts: list[str]) -> Callable[[str], str]:
        """Replaces each text where it stands as a word. They are tried in order, so the longest comes first."""
        choices = "|".join(f"((?{'i' * (len(text) >= _ANY_CASE_FROM)}:{re.escape(text)}))" for text in texts)
        mention = re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])")
        return partial(mention.sub, lambda found: self.pseudonym(texts[(found.lastindex or 1) - 1]))

    def apply_to_derived(self, fields: dict[str, Any]) -> None:
        """`drop` and `pseudonymise` can name derived fields too."""
        if not (self._drop or self._hide):
            return
        for name, value in list(fields.items()):
            hides = self._hides(name.lower())
            if (self._drop and self._drop.match(name.lower())) or (hides and type(value) is not str):
                del fields[name]
            elif hides and not _PSEUDONYM.fullmatch(value):
                fields[name] = self.pseudonym(value)

    def _hides(self, name: str) -> bool:
        return bool(self._hide and name not in ESSENTIAL and self._hide.match(name))

    def _withholds(self, name: str) -> bool:
        unwanted = (self._drop and self._drop.match(name)) or (self._allow and not self._allow.match(name))
        return bool(unwanted) and name not in ESSENTIAL

    def _conceals_line(self, line: str) -> bool:
        name = found[1].lower() if (found := re.match(r'\W*(?:a n=")?(\w+)', line)) else ""
        return self._withholds(name) or self._hides(name)
