"""Telling systemd how the service is, over the socket of sd_notify(3)."""

import contextlib
import os
import socket
import time


class Notifier:
    """Sends systemd the service's state. It does nothing when the process was not started by systemd."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        self._period = int(microseconds) / 4e6 if watched and microseconds.isdecimal() else None
        self._last_ping = float("-inf")

    def send(self, *lines: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, contextlib.suppress(OSError):
                channel.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, self._address)

    def reloading(self) -> None:
        self.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def ping(self) -> None:
        """Feed the watchdog. Only the main loop calls this, so the watchdog trips only when that loop is stuck."""
        if self._period is not None and time.monotonic() - self._last_ping >= self._period:
            self._last_ping = time.monotonic()
            self.send("WATCHDOG=1")
