"""A Linux network namespace with only loopback, in which no other program can reach the server."""

import os
import socket
import struct
import subprocess
from pathlib import Path

SOCKET_COUNT = 16  # For the trainer, two players, and the clients that reserve uniform numbers.
SET_INTERFACE_FLAGS, INTERFACE_UP = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP.


class Namespace:
    """A new user and network namespace, and UDP sockets in it. It raises OSError if unavailable.

    A process with threads cannot change its user namespace, so a child creates the namespace and
    passes the descriptors back. The kernel removes it when they are closed and its processes end.
    """

    def __init__(self) -> None:
        if not hasattr(os, "unshare"):
            raise OSError("only Linux has them")
        receiver, sender = socket.socketpair()
        with receiver:
            with sender:
                command = ["/bin/sh", "-c", ":"]
                subprocess.run(command, preexec_fn=lambda: _create_namespace(sender), check=False)
            message, descriptors, _, _ = socket.recv_fds(receiver, 1024, 2 + SOCKET_COUNT)
        if not descriptors:
            raise OSError(message.decode())
        self._descriptors = descriptors[:2]
        self.sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors[2:]]

    def enter(self) -> None:
        """Move this process, which must have one thread, into the namespace."""
        for descriptor in self._descriptors:
            os.setns(descriptor)

    def close(self) -> None:
        for descriptor in self._descriptors:
            os.close(descriptor)
        for udp_socket in self.sockets:
            udp_socket.close()


def _create_namespace(channel: socket.socket) -> None:
    """Enter a new namespace, and send its descriptors and sockets, or the error, to `channel`."""
    import fcntl  # Windows lacks it.

    user, group = os.geteuid(), os.getegid()
    try:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        Path("/proc/self/setgroups").write_bytes(b"deny")
        Path("/proc/self/uid_map").write_bytes(b"%d %d 1" % (user, user))
        Path("/proc/self/gid_map").write_bytes(b"%d %d 1" % (group, group))
        sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(SOCKET_COUNT)]
        fcntl.ioctl(sockets[0], SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", INTERFACE_UP))
        descriptors = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("user", "net")]
        socket.send_fds(channel, [b"ok"], descriptors + [item.fileno() for item in sockets])
    except OSError as error:
        channel.send(str(error.strerror).encode())
