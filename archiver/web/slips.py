"""The names in an address that the archive does not know. A page about such a name would be a confident zero."""

from dataclasses import replace
from http import HTTPStatus

from archiver.questions.names import Slip, is_known, slips_in
from archiver.questions.ownership import are_impersonal
from archiver.questions.report.job_counts import LISTED_BY
from archiver.records.snapshots.model import ANY_SITE
from archiver.web.address import Address, Parameters
from archiver.web.errors import PageError
from archiver.web.visit import Visit


def _owner(visit: Visit, key: str) -> str | None:
    """Return whose names count. Another user's task must look like a task that does not exist."""
    return None if are_impersonal([LISTED_BY.get(key, key)]) else visit.owner


def _names(address: Address) -> Parameters:
    return {key: names for key, names in address.parameters.items() if key in address.names or key in LISTED_BY}


def check_names(visit: Visit) -> None:
    """Trim the address's names, and refuse any that is unknown. JSON keeps its status, and gets a warning."""

    def trimmed(key: str, name: str) -> str:
        is_stray = name != name.strip() and not visit.ask(_owner(visit, key), is_known, key, name)
        return name.strip() if is_stray else name

    address = visit.address
    names = {key: [trimmed(key, name) for name in typed] for key, typed in _names(address).items()}
    visit.address = replace(address, parameters={**address.parameters, **names})
    if not names:
        return
    visit.job_filter  # noqa: B018 - another user's name is refused, whether or not it exists
    for slip in _slips(visit):
        problem = (
            f"you have no jobs of the {slip.key} {slip.name[:200]!r}" if _owner(visit, slip.key) else slip.error.problem
        )
        error = PageError(HTTPStatus.NOT_FOUND, problem, slip.error.remedy, _ways_on(visit, slip))
        if address.one("format") != "json" or slip.key == address.subject:
            raise error
        visit.warnings.append(f"{error.headline}. {error.remedy}")


def _slips(visit: Visit) -> list[Slip]:
    slips = []
    for key, names in _names(visit.address).items():
        # Visitors have their own page, and those of the projects that they lead, even without jobs.
        own = [visit.user] if key == "user" else visit.led_projects if key == "project" else []
        if others := [name for name in names if name not in (*own, ANY_SITE)]:
            slips += visit.ask(_owner(visit, key), slips_in, {key: others}, visit.now)
    return slips


def _ways_on(visit: Visit, slip: Slip) -> dict[str, str]:
    address, key = visit.address, slip.key
    others = [name for name in address.parameters[key] if name != slip.name]
    page = replace(address, path=address.form_action, subject=None)
    ways = {f"Use {slip.meant}": page.changed(**{key: [*others, slip.meant]})} if slip.meant else {}
    return ways | {f"Leave out this {key}": page.changed(**{key: others})}
