"""One client's UDP connection to rcssserver."""

import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from soccer.errors import SoccerError

MAX_MESSAGE_SIZE = 8192
# Times are in seconds. The server waits 1.25 s for its clients and sends nothing meanwhile. Then it
# advances without them, so a slow client cannot cause a RECEIVE_TIMEOUT.
RECEIVE_TIMEOUT, HANDSHAKE_TIMEOUT, HANDSHAKE_INTERVAL = 5.0, 5.0, 0.25


class ServerError(SoccerError):
    """The server or a team's program is unavailable, rejects a request or does not respond."""


class Connection:
    """One client's UDP connection to the server."""

    def __init__(self, udp_socket: socket.socket, host: str, port: int) -> None:
        self._address, self._name = (host, port), f"rcssserver at {host}:{port}"
        self._socket = udp_socket
        self._socket.settimeout(RECEIVE_TIMEOUT)

    def send_handshake(self, request: str, check_processes: Callable[[], None]) -> str:
        """Resend `request` until the server responds, and return the response."""
        deadline = time.monotonic() + HANDSHAKE_TIMEOUT
        while time.monotonic() < deadline:
            check_processes()
            try:
                self._socket.sendto(f"{request}\0".encode(), self._address)
                if self.has_pending_message(HANDSHAKE_INTERVAL):
                    response, address = self._socket.recvfrom(MAX_MESSAGE_SIZE)
                    if not response.startswith(b"(error"):
                        self._socket.connect(address)  # The server gives each client a new port.
                    return response.decode(errors="replace").rstrip("\0\n")
            except (OSError, UnicodeError) as error:
                raise ServerError(f"Cannot connect to {self._name}: {error}.") from None
        raise ServerError(f"No response from {self._name} within {HANDSHAKE_TIMEOUT:g} s.")

    def send_message(self, message: str) -> None:
        try:
            self._socket.send(f"{message}\0".encode())
        except OSError as error:
            raise ServerError(f"Cannot send to {self._name}: {error}.") from None

    def receive_message(self) -> str:
        try:
            return self._socket.recv(MAX_MESSAGE_SIZE).decode(errors="replace").rstrip("\0\n")
        except OSError as error:  # This includes TimeoutError.
            message = f"No message from {self._name} within {RECEIVE_TIMEOUT:g} s: {error}."
            raise ServerError(message) from None

    def receive_until(self, prefix: str) -> list[str]:
        """Return all messages up to and including the first that starts with `prefix`."""
        messages = [self.receive_message()]
        while not (message := messages[-1]).startswith(prefix):
            # A handshake that was resent to a slow server causes a harmless only_init error.
            if message.startswith("(error") and "only_init" not in message:
                raise ServerError(f"{self._name} rejected a command: {message[:80]}.")
            messages.append(self.receive_message())
        return messages

    def receive_pending(self) -> list[str]:
        """Return the messages that have already arrived, without blocking."""
        messages = []
        while self.has_pending_message():
            messages.append(self.receive_message())
        return messages

    def has_pending_message(self, timeout: float = 0.0) -> bool:
        return bool(select.select([self._socket], [], [], timeout)[0])

    def close(self, *final_messages: str) -> None:
        """Send `final_messages` if the server is still reachable, and close the socket."""
        with self._socket, suppress(ServerError):
            for message in final_messages:
                self.send_message(message)
