"""Finds who a job's user is. One name in two domains is two people, as it is to HTCondor.

`UserName` is the name, such as `ann`. `UserId` adds the domain of the job's `User`, as in `ann@example.org`, and is
the bare name if the domain is not known. Where `User` is pseudonymised, the pseudonym of the whole id stands in for
the domain.
"""

from archiver.config.settings import RecordSettings, matches_any
from archiver.records.fields import Values

# Under this key, which is no attribute's name, an ad's values have the stand-in for the domain.
HIDDEN_DOMAIN = "@domain"


def user_id(name: str, domain: str) -> str:
    return f"{name}@{domain}" if domain else name


def split_id(full_name: str) -> tuple[str, str]:
    """Return the name and the domain, which may be empty. A name may itself hold an `@`."""
    name, at, domain = full_name.rpartition("@")
    return (name, domain.lower()) if at else (full_name, "")


def domain_in(document: Values) -> str:
    """Return the domain in a document's `UserId`, or an empty text."""
    full_name = document.get("UserId")
    return split_id(full_name)[1] if type(full_name) is str and full_name != document.get("UserName") else ""


class UserRules:
    """A site's settings on users. The names in `values`, a whole ad, are in lower case."""

    def __init__(self, settings: RecordSettings) -> None:
        self.attributes = [name.lower() for name in settings.user_attributes]
        self._merged = settings.merge_domains

    def merged(self, domain: str) -> str:
        """Return the domain that stands for this one under `records.merge_domains`."""
        if "*" in self._merged:
            return ""
        if domain and self._merged and matches_any(domain, self._merged):
            return self._merged[0].removeprefix("*.").lower()
        return domain

    def name_in(self, values: Values) -> str | None:
        """Return the user's name, from the first of the attributes that has one."""
        for attribute in self.attributes:
            if type(value := values.get(attribute)) in (str, int) and (name := str(value)).strip():
                return split_id(name)[0] if attribute == "user" else name
        return None

    def fields(self, values: Values) -> dict[str, str]:
        """Return `UserName` and `UserId`, or no field if the ad names nobody."""
        if not (name := self.name_in(values)):
            return {}
        user = values.get("user")
        domain = (split_id(user)[1] or values.get(HIDDEN_DOMAIN, "")) if type(user) is str else ""
        return {"UserName": name, "UserId": user_id(name, self.merged(domain))}
