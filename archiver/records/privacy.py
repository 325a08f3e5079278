"""Dropping and pseudonymising attributes. It happens before anything is derived, so nothing derived can leak them."""

import hmac
import re
from collections.abc import Iterable
from fnmatch import translate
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


def _matcher(globs: Iterable[str]) -> re.Pattern[str] | None:
    patterns = [translate(glob.lower()) for glob in globs]
    return re.compile("|".join(patterns)) if patterns else None


class PrivacyRules:
    def __init__(self, settings: Privacy) -> None:
        names = [name for glob in settings.pseudonymise for name in (PEOPLE if glob == "@people" else [glob])]
        self._drop, self._allow, self._hide = _matcher(settings.drop), _matcher(settings.allow), _matcher(names)
        self._key = (settings.secret("key") or "").encode()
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
        texts = sorted({value for name in hidden if type(value := ad.values.get(name)) is str and value}, key=len)
        for name in [*ad.values, *ad.expressions]:
            if self._withholds(name) or (name in hidden and type(ad.values.get(name)) is not str):
                ad.withhold(name)
        kept = [(number, line) for number, line in ad.unparsed if not self._conceals_line(line)]
        ad.withheld.update(f"line {number}" for number, _ in set(ad.unparsed) - set(kept))
        ad.unparsed = kept
        if texts:
            whole = {name: self.pseudonym(ad.values[name]) for name in hidden if ad.values.get(name)}
            longest_first = "|".join(map(re.escape, reversed(texts[:_MAX_NAMES])))
            mention = re.compile(rf"(?<![^\W_])(?:{longest_first})(?![^\W_])")
            rewrite_text(ad, lambda text: mention.sub(lambda found: self.pseudonym(found[0]), text))
            ad.values |= whole

    def apply_to_derived(self, fields: dict[str, Any]) -> None:
        """`drop` can name derived fields too."""
        if self._drop:
            for name in [name for name in fields if self._drop.match(name.lower())]:
                del fields[name]

    def _hides(self, name: str) -> bool:
        return bool(self._hide and name not in ESSENTIAL and self._hide.match(name))

    def _withholds(self, name: str) -> bool:
        unwanted = (self._drop and self._drop.match(name)) or (self._allow and not self._allow.match(name))
        return bool(unwanted) and name not in ESSENTIAL

    def _conceals_line(self, line: str) -> bool:
        name = found[1].lower() if (found := re.match(r'\W*(?:a n=")?(\w+)', line)) else ""
        return self._withholds(name) or self._hides(name)
