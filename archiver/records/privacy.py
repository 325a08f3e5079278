"""Drops and pseudonymises attributes before any field is derived, so that no derived field can leak them."""

import hmac
import os
import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import partial
from typing import Any

from archiver.classad.limits import ESSENTIAL_ATTRIBUTES
from archiver.classad.model import Ad
from archiver.classad.secrets import FIRST_WORD, rewrite_text
from archiver.config.settings import Privacy, RecordSettings
from archiver.core.errors import UsageError
from archiver.records.users import HIDDEN_DOMAIN, UserRules, domain_in, split_id, user_id

PEOPLE = (
    *("Owner", "User", "OsUser", "AcctGroupUser", "NotifyUser", "RemoteOwner", "RemoteUser", "AuthTokenSubject"),
    *("X509UserProxySubject", "X509UserProxyEmail", "X509UserProxyFQAN", "CRAB_UserHN", "CRAB_UserDN", "bps_operator"),
)
# For a reader that has the rules from the archive, and no key. The names in queued jobs must still be hidden.
_THROWAWAY_KEY = os.urandom(32)
_MAX_NAMES = 50
_MIN_CASELESS_LENGTH = 4  # in another case, a shorter name is more likely another word
PSEUDONYM_PREFIX = "anon-"
_PSEUDONYM = re.compile(rf"{PSEUDONYM_PREFIX}[0-9a-f]{{16}}")
# Whoever held, released or removed the job, who need not be its owner.
_ACTOR = re.compile(r"\bby user ([^\s)]{1,100})")
_REASONS = ("removereason", "holdreason", "lastholdreason", "releasereason")


def is_pseudonym(text: str) -> bool:
    return bool(_PSEUDONYM.fullmatch(text))


def expand_groups(globs: Iterable[str], user_attributes: Iterable[str] = ()) -> list[str]:
    """Return the globs in lower case, with `@people` spelt out. That group includes the site's `user_attributes`."""
    people = (*PEOPLE, *user_attributes)
    return [name.lower() for glob in globs for name in (people if glob == "@people" else [glob])]


def _matcher(globs: Iterable[str], user_attributes: Iterable[str]) -> re.Pattern[str] | None:
    patterns = [translate(glob) for glob in expand_groups(globs, user_attributes)]
    return re.compile("|".join(patterns)) if patterns else None


def _private_texts(ad: Ad, hidden: set[str]) -> list[str]:
    """Return the texts that must not be mentioned anywhere in the ad, shortest first."""
    values = [ad.values.get(name) for name in hidden]
    texts = {item for value in values for item in (value if type(value) is list else [value]) if type(item) is str}
    if "user" in hidden and type(user := ad.values.get("user")) is str:
        texts.add(user.partition("@")[0])
    if not hidden.isdisjoint(("owner", "user")):
        texts.update(_ACTOR.findall(" ".join(str(ad.values.get(name)) for name in _REASONS)))
    in_clear = (text for text in texts if text and not is_pseudonym(text))
    return sorted(in_clear, key=lambda text: (len(text), text))[:_MAX_NAMES]


class PrivacyRules:
    def __init__(self, settings: Privacy, records: RecordSettings | None = None) -> None:
        self.users = UserRules(records or RecordSettings())
        self._drop, self._allow, self._hide = (
            _matcher(globs, self.users.attributes) for globs in (settings.drop, settings.allow, settings.pseudonymise)
        )
        self._key = (settings.secret("key") or "").encode() if self._hide else b""
        self.pseudonymises = bool(self._hide)
        self.active = bool(self._drop or self._allow or self._hide)

    def pseudonym(self, text: str) -> str:
        """Return the text's pseudonym. A pseudonym stays as it is, so the rules can be applied again."""
        if is_pseudonym(text):
            return text
        return PSEUDONYM_PREFIX + hmac.digest(self._key or _THROWAWAY_KEY, text.encode(), "sha256")[:8].hex()

    def user_spellings(self, name: str) -> list[str]:
        """Return the names to search for to find this user, who may be given by name or by pseudonym."""
        if not self._key and self.is_pseudonymised("owner") and not is_pseudonym(split_id(name)[0]):
            raise UsageError(
                "the archive holds users' pseudonyms, and privacy.key is not set here, or is not the daemon's",
                "Set privacy.key_file to that key, or give the pseudonym in place of the name.",
            )
        return [name, self.pseudonym(name)] if self._hide else [name]

    def id_spellings(self, full_name: str) -> list[str]:
        """Return the values of `UserId` that `NAME@DOMAIN` may be stored as. `NAME@` stands for no known domain."""
        if "@" not in full_name:
            return []
        name, typed_domain = split_id(full_name)
        domains = {typed_domain, self.users.merged(typed_domain)}
        if self._hide:
            domains |= {self.pseudonym(user_id(name, domain)) for domain in domains if domain}
        return sorted({user_id(spelt, domain) for spelt in self.user_spellings(name) for domain in domains})

    def user_fields(self, name: str, domain: str, also: Iterable[str] = ()) -> dict[str, Any]:
        """Return `UserName` and `UserId` for a name that comes without an ad, or no field if the rules drop it.

        The name is treated as each attribute that it may have come from: those that name users, and `also` these.
        """
        ad = Ad(dict.fromkeys(("owner", *self.users.attributes, *also), name))
        ad.values |= {"user": domain, HIDDEN_DOMAIN: domain} if is_pseudonym(domain) else {"user": f"{name}@{domain}"}
        self.apply(ad)
        if "owner" not in ad.values:
            return {}
        fields = self.users.fields(ad.values | dict.fromkeys({*self.users.attributes} - {"user"}, ad.values["owner"]))
        self.apply_to_derived(fields)
        return fields

    def hide_user_in(self, text: str, user: str) -> str:
        """Return the text as it is stored in a job of this user."""
        return self._replacer([user])(text) if self._hide else text

    def apply(self, ad: Ad) -> None:
        """Drop and pseudonymise the ad's attributes, and replace the hidden names wherever else they stand."""
        if not self.active:
            return
        # Names are gathered first: a dropped `Owner` is still in `Iwd`.
        hidden_domain = ad.values.pop(HIDDEN_DOMAIN, "")
        hidden = {name for name in (*ad.values, *ad.expressions) if self.is_pseudonymised(name)}
        texts = _private_texts(ad, hidden)
        for name in [*ad.values, *ad.expressions]:
            if self._is_dropped(name) or (name in hidden and type(ad.values.get(name)) is not str):
                ad.withhold(name)
        kept = [(number, line) for number, line in ad.unparsed if not self._drops_line(line)]
        ad.withheld.update(f"line {number}" for number, _ in set(ad.unparsed) - set(kept))
        ad.unparsed = kept
        if "user" in hidden and domain_in(user := self.users.fields(ad.values)):
            hidden_domain = self.pseudonym(user["UserId"])
        if texts:
            whole = {name: self.pseudonym(ad.values[name]) for name in hidden if ad.values.get(name)}
            essential = {name: ad.values[name] for name in ESSENTIAL_ATTRIBUTES & ad.values.keys()}
            rewrite_text(ad, self._replacer(texts[::-1]))
            ad.values |= whole | essential
        if hidden_domain:
            ad.values[HIDDEN_DOMAIN] = hidden_domain

    def _replacer(self, texts: list[str]) -> Callable[[str], str]:
        """Return a function that replaces each text, as a whole word, by its pseudonym. Give the longest first."""
        choices = "|".join(
            f"((?i:{re.escape(text)}))" if len(text) >= _MIN_CASELESS_LENGTH else f"({re.escape(text)})"
            for text in texts
        )
        mention = re.compile(rf"{_PSEUDONYM.pattern}|(?<![^\W_])(?:{choices})(?![^\W_])")
        return partial(
            mention.sub, lambda match: self.pseudonym(texts[match.lastindex - 1]) if match.lastindex else match[0]
        )

    def apply_to_derived(self, fields: dict[str, Any]) -> None:
        """Drop and pseudonymise the derived fields that the settings name."""
        if not (self._drop or self._hide):
            return
        domain, has_id = domain_in(fields), fields.pop("UserId", None)
        for name, value in list(fields.items()):
            hides = self.is_pseudonymised(name.lower())
            if (self._drop and self._drop.match(name.lower())) or (hides and type(value) is not str):
                del fields[name]
            elif hides:
                fields[name] = self.pseudonym(value)
        if has_id and "UserName" in fields and not (self._drop and self._drop.match("userid")):  # it follows the name
            name = self.pseudonym(fields["UserName"]) if self.is_pseudonymised("userid") else fields["UserName"]
            fields["UserId"] = user_id(name, domain)

    def is_pseudonymised(self, name: str) -> bool:
        return bool(self._hide and name not in ESSENTIAL_ATTRIBUTES and self._hide.match(name))

    def _is_dropped(self, name: str) -> bool:
        unwanted = (self._drop and self._drop.match(name)) or (self._allow and not self._allow.match(name))
        return bool(unwanted) and name not in ESSENTIAL_ATTRIBUTES

    def _drops_line(self, line: str) -> bool:
        name = match[1].lower() if (match := FIRST_WORD.match(line)) else ""
        return self._is_dropped(name) or self.is_pseudonymised(name)
