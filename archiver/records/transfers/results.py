"""Derives a transfer's endpoint, time and class of error from what curl_plugin, Pelican or another plugin reports."""

import re
from typing import Any, NamedTuple

from archiver.records.fields import Values

DIRECTOR, ORIGIN = "director", "origin"
USERS_MISTAKES = ("not_found", "authorization", "parameter")
_URL = re.compile(r"(?:[\w.-]+\+)?([\w.-]+)://([^/]*)")  # a token's name may stand before the scheme
_WITHOUT_SERVER = ("file", "osdf", "pelican", "stash")  # Pelican's URLs name a federation or a namespace
_MAX_TRIES = 100
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1e-6, 1e7
_BY_HTTP_STATUS = {
    **dict.fromkeys((401, 403), "authorization"),
    **dict.fromkeys((404, 410), "not_found"),
    429: "server",
    507: "no_space",
}
_BY_CURL_CODE = {
    **dict.fromkeys((1, 3), "parameter"),
    **dict.fromkeys((5, 6), "resolution"),
    **dict.fromkeys((7, 52, 55, 56), "contact"),
    **dict.fromkeys((35, 58, 60, 77), "tls"),
    **dict.fromkeys((37, 78), "not_found"),
    **dict.fromkeys((9, 67), "authorization"),
    28: "timeout",
    42: "too_slow",  # curl_plugin aborts a transfer for no other reason
}
# The types of error, or the families of types, that say more than any message.
_BY_TYPE = {
    "Authorization": "authorization",
    "Resolution": "resolution",
    **dict.fromkeys(("Contact.Director", "Contact.Registry", "Transfer.DirectorTimeout"), DIRECTOR),
    **dict.fromkeys(("Contact.Origin", "Transfer.OriginSlow", "Transfer.OriginUnresponsive"), ORIGIN),
    **dict.fromkeys(("Parameter.FileNotFound", "Specification.FileNotFound"), "not_found"),
    **dict.fromkeys(("Transfer.SlowTransfer", "Transfer.StoppedTransfer"), "too_slow"),
    **dict.fromkeys(("Transfer.TimedOut", "Transfer.HeaderTimeout"), "timeout"),
    **dict.fromkeys(("Transfer.ChecksumMismatch", "Transfer.ChecksumMissing"), "checksum"),
    "Contact.ConnectionReset": "contact",
    "Specification.FileAlreadyExists": "parameter",
    "Transfer.CacheOverloaded": "server",
}
_BY_FAMILY = {"Contact": "contact", "Parameter": "parameter", "Specification": "parameter"}  # if no phrase matches
_STATUS = r"(?:(?:error|status|code|returned):? {0}\b|: {0}:)"
# The phrases match messages, and HTCondor's `FailureType`. The first match counts.
_PHRASES = [
    (name, re.compile(pattern, re.IGNORECASE))
    for name, pattern in (
        ("checksum", r"checksum ?mismatch|checksum.{0,40}(?:not match|failed)"),
        ("no_space", r"no space left|quota exceeded"),
        (ORIGIN, r"timed out waiting on origin"),
        ("too_slow", r"too ?slow|slow ?transfer|stopped ?transfer|stalled|no progress"),
        ("resolution", r"could not resolve|no such host|(?:federation|querying|generating) metadata"),
        ("authorization", r"(?:token|credential) (?:is |was )?(?:not found|required)|(?:get|generate a|no) token"),
        ("not_found", rf"not ?found|no such file|does not exist|{_STATUS.format(404)}"),
        ("authorization", rf"authori[sz]|authenticat|permission denied|forbidden|{_STATUS.format('40[13]')}"),
        ("timeout", r"timed? ?out|deadline exceeded"),
        ("tls", r"certificate|\b(?:tls|ssl|x509)\b"),
        ("contact", r"connection (?:refused|reset|setup|was broken)|failed to connect|unreachable|unexpected EOF"),
        ("server", _STATUS.format("(?:429|5[0-9][0-9])")),
        ("parameter", _STATUS.format("40[05]")),
    )
]
_ASKED_DIRECTOR = re.compile(r"\b(?:the|from|from a|parse) director\b|get namespace information", re.IGNORECASE)
_PATH_OR_HOST = re.compile(r"(?<!^i)/|\w\.\w")
# Pelican lists its tries newest first, and ends with its version and the names of the site and the machine.
_END_OF_LAST_TRY = re.compile(r"; Attempt #| \(Version: ")


class _Try(NamedTuple):
    endpoint: str | None
    message: Any
    error: Values  # its entry in `TransferErrorData`


def result_fields(transfer: Values) -> dict[str, Any]:
    """Return what follows from the valid attributes of a transfer. What is not known is None."""
    details = _lowered(transfer.get("DeveloperData"))
    url = _URL.match(transfer.get("TransferUrl", ""))
    protocol = (transfer.get("TransferProtocol") or (url[1] if url else "")).lower()
    count = _whole(details, "attempts") or _whole(details, "transfertries")
    last = (count or 1) - 1
    names_server = url and protocol not in _WITHOUT_SERVER and "pelicanclientversion" not in details
    # Before 7.6, Pelican gave an upload's one try no number.
    servers = (details.get(f"endpoint{last}"), details.get("endpoint"), details.get("httpcachehost"))
    endpoint = next(filter(None, map(_host, (*servers, url[2] if url and names_server else None))), None)
    *earlier_tries, last_try = _tries(transfer, details, last, endpoint)
    success = transfer.get("TransferSuccess")
    error_class = (_class_by_code(details) or _error_class(last_try)) if success is False else None
    failures = [(earlier.endpoint, _error_class(earlier)) for earlier in earlier_tries]
    failures += [(endpoint, error_class)] if error_class else []
    at_fault = [server for server, cause in failures if server and cause not in (DIRECTOR, ORIGIN)]
    size = transfer.get("TransferFileBytes", transfer.get("TransferTotalBytes"))
    seconds = _seconds(transfer, details.get(f"transfertime{last}"))
    fields = {
        "Attempt": transfer.get("NumShadowStarts"),
        "Protocol": protocol or None,
        "Endpoint": None if error_class == DIRECTOR else endpoint,
        "FailedEndpoints": list(dict.fromkeys(at_fault)) or None,
        "CacheHit": _cache_hit(details, last),
        "Tries": count,
        "HttpStatus": _whole(details, "transferhttpstatuscode"),
        "Bytes": size,
        "Seconds": seconds,
        "TransferFailed": None if success is None else int(not success),
        "ErrorClass": error_class,
    }
    if success and size is not None and seconds:
        fields |= {"RateBytes": size, "RateSeconds": seconds, "BytesPerSecond": size / seconds}
    return fields


def _tries(transfer: Values, details: Values, last: int, endpoint: str | None) -> list[_Try]:
    """Return the tries in order. Pelican counts from 0, and `TransferErrorData` has an entry for each failure."""
    entries = transfer.get("TransferErrorData", {}).get("errors")
    errors = list(map(_lowered, entries)) if type(entries) is list else []
    tries = [
        _Try(_host(server), details.get(f"transfererror{number}"), errors[number] if number < len(errors) else {})
        for number in range(min(last, _MAX_TRIES))
        if (server := details.get(f"endpoint{number}"))
    ]
    message = details.get(f"transfererror{last}")
    # If the last try got the file and its checksum was wrong, older versions list only the earlier tries' errors.
    has_entry = errors and (message or len(errors) > len(tries))
    return [*tries, _Try(endpoint, message or transfer.get("TransferError"), errors[-1] if has_entry else {})]


def _cache_hit(details: Values, last_try: int) -> bool | None:
    hit, age = details.get(f"cachehit{last_try}"), details.get(f"dataage{last_try}")
    if type(hit) is bool:
        return hit
    if isinstance(age, int | float) and age >= 0:  # Pelican's own rule, for the versions that give only the age
        return age > 0
    return "HIT" in header.upper() if type(header := details.get("httpcachehitormiss")) is str else None


def _lowered(ad: Any) -> dict[str, Any]:
    return {name.lower(): value for name, value in ad.items()} if type(ad) is dict else {}


def _whole(details: Values, name: str) -> int | None:
    value = details.get(name)
    return value if type(value) is int and 0 < value < 2**31 else None


def _host(server: Any) -> str | None:
    return server.rpartition("://")[2].partition("/")[0].lower() if type(server) is str else None


def _seconds(transfer: Values, of_last_try: Any) -> float | None:
    """Return the transfer's duration. Start and end are whole seconds, so a plugin's finer measure comes first."""
    start, end = transfer.get("TransferStartTime"), transfer.get("TransferEndTime")
    span = end - start if start and end and end >= start else None
    for seconds in (of_last_try, transfer.get("ConnectionTimeSeconds")):
        if isinstance(seconds, int | float) and _SHORTEST_SECONDS <= seconds < _LONGEST_SECONDS:
            return float(seconds)
    return None if span is None or span >= _LONGEST_SECONDS else float(span)


def _class_by_code(details: Values) -> str | None:
    status = _whole(details, "transferhttpstatuscode") or 0
    by_code = _BY_HTTP_STATUS.get(status) or _BY_CURL_CODE.get(_whole(details, "libcurlreturncode") or 0)
    return by_code or ("server" if status >= 500 else None)


def _error_class(failed: _Try) -> str:
    """Return the class of a try's error: by its exact type, else by its message, else by its type's family."""
    details = _lowered(failed.error.get("developerdata"))
    error_type = str(details.get("errortype") or failed.error.get("errortype"))
    family, message = error_type.partition(".")[0], _words(failed.message)
    texts = (_words(failed.error.get("failuretype")), message, _words(details.get("errormessage")))
    by_phrase = (name for text in texts for name, phrase in _PHRASES if phrase.search(text))
    cause = _BY_TYPE.get(error_type) or _BY_TYPE.get(family) or next(by_phrase, _BY_FAMILY.get(family, "other"))
    # A director that knows no such path, or refuses a token, has done its work.
    is_of_director = not failed.endpoint and cause not in USERS_MISTAKES and _ASKED_DIRECTOR.search(message)
    return DIRECTOR if is_of_director else cause


def _words(message: Any) -> str:
    """Return what a message says of the last try, without the paths and hosts, whose names describe nothing."""
    words = _END_OF_LAST_TRY.split(message[:4096], 1)[0].split() if type(message) is str else []
    return " ".join(":" if _PATH_OR_HOST.search(word) else word for word in words)
