"""The server and the teams' programs, as subprocesses that terminate on any exit of this one."""

import os
import shlex
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import IO, Any

from soccer.errors import SoccerError
from soccer.server import client
from soccer.server.client import KEEPER_TEAM, SHOOTER_TEAM, Options, Session
from soccer.server.connection import ServerError
from soccer.server.namespace import Namespace

LOOPBACK, DEFAULT_PORT = "127.0.0.1", 6000
PORT_OPTIONS = ("port", "coach_port", "olcoach_port")  # The server uses three consecutive ports.
# Without synch_micro_sleep the server busy-waits, and takes a core from the clients.
EXTRA_OPTIONS = {"game_logging": 0, "text_logging": 0, "synch_micro_sleep": 50}
# The watchdog leads the process group, and blocks on a pipe that closes even on SIGKILL.
WATCHDOG = 'trap "" HUP INT TERM; read _; kill -TERM 0; sleep 0.3; rm -rf "$0"; kill -KILL 0'


class ProcessGroup:
    """Subprocesses under a watchdog, which terminates them and removes their scratch directory."""

    def __init__(self) -> None:
        self._watchdog: Popen[bytes] | None = None
        self._processes: dict[str, tuple[Popen[bytes], IO[bytes]]] = {}
        self._directory = ""
        self.namespace: Namespace | None = None

    def isolate_network(self, allow_open_ports: bool = False) -> None:
        """Put all later processes and sockets in a network namespace that has only loopback."""
        try:
            self.namespace = Namespace()
        except OSError as error:
            if not allow_open_ports:
                raise ServerError(
                    f"Cannot create a network namespace for the server: {error}. Without one, "
                    "anyone on your network can control the match. To accept that, add "
                    "--allow-open-ports."
                ) from None

    def create_socket(self) -> socket.socket:
        """Return a UDP socket in the network of the processes."""
        if self.namespace:
            return self.namespace.sockets.pop()
        return socket.socket(type=socket.SOCK_DGRAM)

    def start_server(self, executable: str, port: int, options: Options) -> None:
        """Start rcssserver with `options`, on `port` and the next two ports."""
        if not self.namespace and not are_ports_free(port):
            advice = "Add --join to use a server that is running there, or change --port."
            raise ServerError(f"One of the ports {port} to {port + 2} is in use. {advice}")
        ports = {name: port + offset for offset, name in enumerate(PORT_OPTIONS)}
        arguments = client.format_options(
            {**client.REQUIRED_OPTIONS, **EXTRA_OPTIONS, **options, **ports}
        )
        command = [executable, *arguments, client.HALF_TIME_ARGUMENT]
        self._ensure_watchdog()
        # Otherwise the server reads and writes configuration files in the user's home directory.
        environment = os.environ | {"HOME": self._directory, "RCSS_CONF_DIR": self._directory}
        self._start_process("server", command, cwd=self._directory, env=environment)

    def start_program(self, role: str, template: list[str], **values: object) -> None:
        """Run the command `template`, with each `{name}` of `values` substituted."""
        for name, value in values.items():
            template = [token.replace(f"{{{name}}}", str(value)) for token in template]
        self._start_process(role, template)

    def check_processes(self, timeout: float = 0.0, prefix: str = "") -> None:
        """Raise `SoccerError`, starting with `prefix`, if a process exits within `timeout` s."""
        for name, (process, log) in self._processes.items():
            with suppress(TimeoutExpired):
                status = process.wait(timeout)
                # A team's start script exits with status 0 and leaves its player running.
                if status or name == "server":
                    cause = f"with status {status}" if status >= 0 else f"on signal {-status}"
                    message = f"{prefix}The {name} process exited {cause}.{_read_log_tail(log)}"
                    raise SoccerError(message) from None

    def close(self) -> None:
        """Terminate all processes, and wait for them to exit."""
        if self._watchdog:
            self._watchdog.communicate(b"\n")
        for process, log in self._processes.values():
            process.kill()  # It may have left the process group.
            process.wait()
            log.close()
        if self.namespace:
            self.namespace.close()

    def _ensure_watchdog(self) -> int:
        """Start the watchdog unless it is running, and return the ID of its process group."""
        if os.name != "posix":
            raise ServerError(f"Starting processes requires POSIX, not {os.name!r}. Use --join.")
        if not self._watchdog:
            self._directory = tempfile.mkdtemp(prefix="soccer-server-")
            command = ["/bin/sh", "-c", WATCHDOG, self._directory]
            env = {"PATH": os.defpath + os.pathsep + os.environ.get("PATH", "")}
            self._watchdog = Popen(
                command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env=env, process_group=0
            )
        return self._watchdog.pid

    def _start_process(self, name: str, command: list[str], **options: Any) -> None:
        log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            options["process_group"] = self._ensure_watchdog()
            options["preexec_fn"] = self.namespace and self.namespace.enter
            process = Popen(command, stdin=DEVNULL, stdout=log, stderr=log, **options)
        except OSError as error:
            log.close()
            raise ServerError(f"Cannot run the {name} {command[0]!r}: {error.strerror}.") from None
        self._processes[name] = process, log


@dataclass(frozen=True)
class SessionConfig:
    """What a session starts and connects to. The other fields are those of `play_in_server`."""

    executable: str | None  # The server to start, or None to join a running one.
    options: Options  # The server's options for this kind of episode.
    teams: list[str]  # The teams whose player is ours.
    programs: dict[str, list[str]]  # The commands of teams' programs, by "taker" or "goalie".
    host: str
    port: int | None
    taker_number: int
    exact_state: bool
    allow_open_ports: bool


@contextmanager
def open_session(config: SessionConfig) -> Iterator[Session]:
    """Start the processes of `config`, and yield a session with both players on the pitch."""
    taker, taker_team = config.programs.get("taker"), SHOOTER_TEAM
    if taker and "{team}" not in "".join(taker):
        # Its uniform number must be reserved under its own team's name, which a trial start shows.
        with _start_server(config) as (session, start_program):
            session.connect_clients([], config.options)
            start_program("taker", taker)
            taker_team = session.wait_for_team_name()
    with _start_server(config) as (session, start_program):
        session.connect_clients(config.teams, config.options)
        if taker:
            session.reserve_numbers(taker_team, config.taker_number - 1)
        for role, command in config.programs.items():
            start_program(role, command, team=taker_team if role == "taker" else KEEPER_TEAM)
        session.wait_for_players()
        yield session


@contextmanager
def _start_server(config: SessionConfig) -> Iterator[tuple[Session, Callable[..., None]]]:
    """Yield a new session with the server of `config`, and a function that starts a program."""
    with ExitStack() as stack:
        group = stack.enter_context(closing(ProcessGroup()))
        host, port = config.host, config.port or DEFAULT_PORT
        if config.executable:
            group.isolate_network(config.allow_open_ports)
            is_port_fixed = any(
                "{port}" not in "".join(words) for words in config.programs.values()
            )
            if not (group.namespace or config.port or is_port_fixed):
                port = find_free_port()
            group.start_server(config.executable, port, config.options)
        session = Session(
            (host, port), group.create_socket, group.check_processes, config.exact_state
        )
        stack.callback(session.close)
        try:
            yield session, partial(group.start_program, host=host, port=port)
        except ServerError as error:
            # An exit may be the cause of the error or only its consequence, so report both.
            group.check_processes(timeout=0.3, prefix=f"{error} ")
            raise


def find_server_executable() -> str:
    """Return the absolute path of the rcssserver on PATH."""
    if executable := shutil.which("rcssserver"):
        return str(Path(executable).absolute())
    raise ServerError(
        "There is no rcssserver on PATH. Install it from "
        "https://github.com/rcsoccersim/rcssserver, or add --join to use a running server."
    )


def parse_program_command(role: str, text: str) -> list[str]:
    """Split the command `text` of `role` with shell syntax, and check its executable."""
    try:
        command = [os.path.expanduser(token) for token in shlex.split(text)]  # noqa: PTH111
    except ValueError as error:
        raise ServerError(f"Cannot parse --{role} {text!r} as a command: {error}.") from None
    if not command or not shutil.which(command[0]):
        raise ServerError(f"--{role} must start with an executable, got {text!r}.")
    return command


def are_ports_free(first_port: int) -> bool:
    """Return whether the server's three UDP ports, starting at `first_port`, can be bound."""
    with suppress(OSError, OverflowError), ExitStack() as stack:
        for port in range(first_port, first_port + len(PORT_OPTIONS)):
            stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((LOOPBACK, port))
        return True
    return False


def find_free_port() -> int:
    """Return the first of three consecutive free UDP ports."""
    while True:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind((LOOPBACK, 0))
            port = probe.getsockname()[1]
        if are_ports_free(port):
            return port


def _read_log_tail(log: IO[bytes]) -> str:
    """Return the last three non-blank lines of `log`, indented."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - 400))
    lines = [line for line in log.read().decode(errors="replace").splitlines() if line.strip()]
    return "".join(f"\n  {line}" for line in lines[-3:])
