"""Derives the endpoint, rate and error class of a transfer from what curl_plugin, Pelican or another plugin reports."""

import re
from collections.abc import Iterator
from typing import Any

from archiver.records.fields import Values

_URL = re.compile(r"(?:[\w.-]+\+)?([\w.-]+)://([^/]*)")  # a token's name may stand before the scheme
_MAX_TRIES = 100
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1e-6, 1e7
_BY_HTTP_STATUS = {401: "authorization", 403: "authorization", 404: "not_found", 410: "not_found", 507: "no_space"}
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
# These match the `ErrorType` and `FailureType` of HTCondor and Pelican as well as messages. The first match counts.
_PHRASES = {
    name: re.compile(pattern, re.IGNORECASE)
    for name, pattern in {
        "checksum": r"checksum ?mismatch|checksum.{0,40}(?:not match|failed)",
        "no_space": r"no space left|quota exceeded",
        "too_slow": r"too ?slow|slow ?transfer|stopped ?transfer|stalled|no progress",
        "resolution": r"^Resolution|could not resolve|no such host",
        "not_found": r"not ?found|no such file|does not exist|(?:error|status|code):? 404\b",
        "authorization": r"authori[sz]|authenticat|permission denied|forbidden|(?:error|status|code):? 40[13]\b",
        "timeout": r"timed? ?out|deadline exceeded",
        "tls": r"certificate|\b(?:tls|ssl|x509)\b",
        "contact": r"^Contact|connection (?:refused|reset)|failed to connect|unreachable|unexpected EOF",
        "server": r"(?:error|status|code):? 5[0-9][0-9]\b",
        "parameter": r"^Parameter|^Specification",
    }.items()
}


def result_fields(transfer: Values) -> dict[str, Any]:
    """Return what follows from the valid attributes of a transfer. What is not known is None."""
    details = _lowered(transfer.get("DeveloperData"))
    url = _URL.match(transfer.get("TransferUrl", ""))
    protocol = (transfer.get("TransferProtocol") or (url[1] if url else "")).lower()
    tries = _whole(details, "attempts") or _whole(details, "transfertries")
    last = (tries or 1) - 1
    servers = (details.get(f"endpoint{last}"), details.get("httpcachehost"), url and protocol != "file" and url[2])
    endpoint = next((_host(server) for server in servers if server and type(server) is str), None)
    size, seconds = transfer.get("TransferFileBytes", transfer.get("TransferTotalBytes")), _seconds(transfer, last)
    success, cache = transfer.get("TransferSuccess"), details.get("httpcachehitormiss")
    failed = [
        _host(server)
        for number in range(min(last, _MAX_TRIES))
        if type(server := details.get(f"endpoint{number}")) is str and server
    ]
    fields = {
        "Attempt": transfer.get("NumShadowStarts"),
        "Protocol": protocol or None,
        "Endpoint": endpoint,
        "FailedEndpoints": list(dict.fromkeys([*failed, endpoint] if endpoint and success is False else failed))
        or None,
        "CacheHit": "HIT" in cache.upper() if type(cache) is str else None,
        "Tries": tries,
        "HttpStatus": _whole(details, "transferhttpstatuscode"),
        "Bytes": size,
        "Seconds": seconds,
        "TransferFailed": None if success is None else int(not success),
        "ErrorClass": _error_class(transfer, details) if success is False else None,
    }
    if success and size is not None and seconds:
        fields |= {"RateBytes": size, "RateSeconds": seconds, "BytesPerSecond": size / seconds}
    return fields


def _lowered(ad: Any) -> dict[str, Any]:
    return {name.lower(): value for name, value in ad.items()} if type(ad) is dict else {}


def _whole(details: Values, name: str) -> int | None:
    value = details.get(name)
    return value if type(value) is int and 0 < value < 2**31 else None


def _host(server: str) -> str:
    return server.rpartition("://")[2].partition("/")[0].lower()


def _seconds(transfer: Values, last_try: int) -> float | None:
    """Start and end are whole seconds, so a plugin's finer measure is taken where it has one."""
    start, end = transfer.get("TransferStartTime"), transfer.get("TransferEndTime")
    span = end - start if start and end and end >= start else None
    of_try = _lowered(transfer.get("DeveloperData")).get(f"transfertime{last_try}")
    for seconds in (of_try, transfer.get("ConnectionTimeSeconds")):
        if isinstance(seconds, int | float) and _SHORTEST_SECONDS <= seconds < _LONGEST_SECONDS:
            return float(seconds)
    return None if span is None or span >= _LONGEST_SECONDS else float(span)


def _error_class(transfer: Values, details: Values) -> str:
    status = _whole(details, "transferhttpstatuscode") or 0
    by_code = _BY_HTTP_STATUS.get(status) or _BY_CURL_CODE.get(_whole(details, "libcurlreturncode") or 0)
    if by_code or status >= 500:
        return by_code or "server"
    for text in _descriptions(transfer):
        if found := next((name for name, phrase in _PHRASES.items() if phrase.search(text)), None):
            return found
    return "other"


def _descriptions(transfer: Values) -> Iterator[str]:
    """Yield what describes the last error, the most exact first. A file's path describes nothing."""
    errors = transfer.get("TransferErrorData", {}).get("errors")
    last = _lowered(errors[-1]) if errors and type(errors) is list else {}
    exact = _lowered(last.get("developerdata")).get("errortype")
    for text in (exact, last.get("failuretype"), transfer.get("TransferError"), last.get("errortype")):
        if type(text) is str:
            yield " ".join(word for word in text[:4096].split() if "/" not in word or word == "i/o")
