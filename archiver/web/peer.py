"""Asks the kernel which local account is at the other end of a connection."""

import socket
import struct

# From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
_ALL_STATES, _NO_COOKIE = 2**32 - 1, 2**64 - 1
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_REQUEST = struct.Struct("=BB2xI36s4xQ")  # inet_diag_req_v2: family, protocol, states, ports and addresses, cookie
_REPLY = struct.Struct("=xB62xII")  # inet_diag_msg: state, uid, inode
_CREDENTIALS = struct.Struct("=4xI4x")  # ucred: uid


def peer_uid(connection: socket.socket) -> int | None:
    """Return the uid that opened the other end. None if that end is on another machine, or is closed."""
    try:
        if connection.family != socket.AF_UNIX:
            return _tcp_peer_uid(connection)
        return int(*_CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)))
    except (OSError, struct.error):
        return None


def _tcp_peer_uid(connection: socket.socket) -> int | None:
    """Look up the peer's socket by its addresses. Reading /proc/net/tcp would take a line for every socket."""
    family, peer, own = connection.family, connection.getpeername(), connection.getsockname()
    ends = struct.pack("!HH16s16s", peer[1], own[1], *(socket.inet_pton(family, end[0]) for end in (peer, own)))
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES, ends, _NO_COOKIE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.connect((0, 0))
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request)
        reply = kernel.recv(8192, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # A closed socket has no inode, and is reported as root's. With no match, the kernel gives a listener on that port.
    return int(uid) if inode and state != _TCP_LISTEN else None
