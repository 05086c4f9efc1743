"""The clients of one match, which advance together in the server's synchronous mode.

The trainer receives the true state. Each of our players has a world model of its own.
"""

import re
import socket
import time
from cmath import phase, rect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import degrees, isclose, radians

from soccer.server.connection import Connection, ServerError
from soccer.server.physics import (
    NO_COMMAND,
    PHYSICS_OPTIONS,
    Body,
    Command,
    WorldState,
    convert_frame,
)
from soccer.server.sight import WorldModel

type Options = Mapping[str, float]
SHOOTER_TEAM, KEEPER_TEAM = "SoccerShooter", "SoccerKeeper"
REQUIRED_OPTIONS = {"synch_mode": 1, "coach_w_referee": 1, "use_offside": 0, "ball_stuck_area": 0}
HALF_TIME_ARGUMENT = "server::half_time=10000000"
STEP_TIMEOUT, IDLE_TIMEOUT, JOIN_TIMEOUT = 1.2, 0.15, 20.0  # In seconds.

_NUMBER = r" ([-+\de.]+)"
_BALL = re.compile(r"\(\(b\)" + _NUMBER * 4)
_PLAYER = re.compile(rf'\(\(p "([^"]+)" (\d+)[^)]*\){_NUMBER * 5}[-+\de. ]*([ktf]?)')
_EVENT = re.compile(r'\(hear (?:\d+ referee|referee \d+) "?(\w+)')


class MissedCycleError(Exception):
    """The server advanced without a client's response. The message names that client."""


def parse_true_state(
    messages: list[str], goal_side: str, shooter_team: str = SHOOTER_TEAM
) -> WorldState | None:
    """Return the last state in the trainer's `messages`, with the goal `goal_side` at +x."""

    def parse_vector(x: str, y: str) -> complex:
        return convert_frame(complex(float(x), float(y)), goal_side)

    if not (views := [message for message in messages if message.startswith("(see_global")]):
        return None
    events = [match[1] for match in map(_EVENT.match, messages) if match and match[1] != "play_on"]
    x, y, vx, vy = _BALL.findall(views[-1])[0]
    state = WorldState(Body(parse_vector(x, y), parse_vector(vx, vy)), [], [], events)
    for team, number, x, y, vx, vy, angle, flag in _PLAYER.findall(views[-1]):
        facing = convert_frame(rect(1, radians(float(angle))), goal_side)
        body = Body(parse_vector(x, y), parse_vector(vx, vy), facing, int(number), flag)
        (state.shooters if team == shooter_team else state.keepers).append(body)
    return state


def format_move(name: str, body: Body, goal_side: str) -> str:
    """Return the trainer command that sets object `name` to the pose of `body`, at rest."""
    position, facing = (
        convert_frame(body.position, goal_side),
        convert_frame(body.facing, goal_side),
    )
    pose = f"{position.real:.4f} {position.imag:.4f} {degrees(phase(facing)):.2f}"
    return f"(move ({name}) {pose} 0 0)"


def format_options(options: Options) -> list[str]:
    """Return `options` as command-line arguments of rcssserver."""
    return [f"server::{name}={value}" for name, value in options.items()]


class Session:
    """The trainer and our players, which advance one cycle at a time.

    `create_socket` returns a UDP socket that can reach the server. `check_processes` is polled
    during waits, and raises if a required process has exited.

    Attributes:
        state: The true state, which only the referee and players with `exact_state` may use.
        players: The connections of our players, by team name.
        shooter_side: The side of the shooter's team: "l" or "r".
        goal_side: The side of the goal under attack.
        event_counts: The number of times that the referee has made each announcement.
    """

    def __init__(
        self,
        address: tuple[str, int],
        create_socket: Callable[[], socket.socket],
        check_processes: Callable[[], None],
        exact_state: bool,
    ) -> None:
        self._host, self._port = address
        self._create_socket, self._check_processes = create_socket, check_processes
        self._trainer = Connection(create_socket(), self._host, self._port + 1)
        self._exact_state, self._is_trainer_active = exact_state, False
        self._trainer_messages: list[str] = []  # Those from which `state` was parsed.
        self._models: dict[str, WorldModel] = {}
        self._keeper_team, self.shooter_side, self.goal_side = KEEPER_TEAM, "l", "r"
        self._shooter_team = SHOOTER_TEAM
        self.players: dict[str, Connection] = {}
        self.state, self.event_counts = WorldState(Body(0j), [], [], []), Counter[str]()

    def connect_clients(self, teams: Sequence[str], options: Options) -> None:
        """Connect the trainer and our players of `teams`, to a server that must have `options`."""
        _require_options(
            self._connect_trainer(), {**REQUIRED_OPTIONS, **PHYSICS_OPTIONS, **options}
        )
        self._is_trainer_active = True
        self._run_command("(change_mode before_kick_off)")  # Players cannot reconnect during play.
        registered = self._query_teams().values()
        opponents = [team for team in registered if team != SHOOTER_TEAM]
        if len(opponents) > 1 or (KEEPER_TEAM in teams and opponents not in ([], [KEEPER_TEAM])):
            raise ServerError(f"The server has no free team slot: {opponents} are connected.")
        for team in teams:
            self.players[team] = self._connect_player(team, is_registered=team in registered)
            if self._exact_state:  # This minimizes the unused visual messages.
                self.players[team].send_message("(change_view wide)")

    def wait_for_team_name(self) -> str:
        """Return the name of the first team that connects."""
        deadline = time.monotonic() + JOIN_TIMEOUT
        while not (teams := self._query_teams()):
            self._check_processes()
            if time.monotonic() > deadline:
                raise ServerError(f"No taker joined port {self._port} in {JOIN_TIMEOUT:g} s.")
            time.sleep(IDLE_TIMEOUT)
        return teams["l"]

    def reserve_numbers(self, team: str, count: int) -> None:
        """Make `team` the shooter's team, and use up its first `count` uniform numbers."""
        self._shooter_team = team
        for _ in range(count):
            self._connect_player(team, is_registered=False).close("(bye)")

    def wait_for_players(self) -> None:
        """Advance until both teams are on the pitch, and store their names and sides."""
        self._run_command("(ear on)")
        self._run_command("(eye on)")  # This makes the server wait for the trainer too.
        deadline = time.monotonic() + JOIN_TIMEOUT
        while not (self.state.keepers and self.state.shooters):
            self._check_processes()
            if time.monotonic() > deadline:
                role = "taker" if self.state.keepers else "goalie"
                hint = " The two programs need different team names." * (
                    len(self.state.shooters) > 1
                )
                raise ServerError(
                    f"No {role} joined port {self._port} in {JOIN_TIMEOUT:g} s.{hint}"
                )
            self.synchronize_clients()
        teams = self._query_teams()
        self.shooter_side, keeper_side = (
            ("l", "r") if teams["l"] == self._shooter_team else ("r", "l")
        )
        self._keeper_team = teams[keeper_side]
        self.select_goal(keeper_side)
        self.synchronize_clients()

    def select_goal(self, goal_side: str) -> None:
        """Put the goal `goal_side` at +x, in this state and all later ones."""
        self.goal_side = goal_side
        self.state = (
            parse_true_state(self._trainer_messages, goal_side, self._shooter_team) or self.state
        )
        if not self._exact_state:
            self._models = {
                team: WorldModel(team == KEEPER_TEAM, goal_side) for team in self.players
            }

    def get_view(self, team: str) -> WorldState:
        """Return the state on which our player of `team` acts."""
        return self.state if self._exact_state else self._models[team].state

    def is_any_player_searching(self) -> bool:
        return any(model.is_searching for model in self._models.values())

    def format_moves(self, ball: complex, shooter: Body, keeper: Body | None = None) -> list[str]:
        """Return the trainer commands that move the ball, the shooter and optionally the keeper."""
        bodies = {
            "ball": Body(ball),
            f"player {self._shooter_team} {self.state.shooter.number}": shooter,
        }
        if keeper:
            bodies[f"player {self._keeper_team} {self.state.keeper.number}"] = keeper
        return [format_move(name, body, self.goal_side) for name, body in bodies.items()]

    def run_cycle(
        self,
        shooter: Command = NO_COMMAND,
        keeper: Command = NO_COMMAND,
        trainer: Sequence[str] = (),
    ) -> None:
        """Send each client's commands, and advance all states to the next cycle."""
        # A catch by a team's goalie is announced immediately, but belongs to the next cycle.
        messages = self._trainer.receive_pending()
        if any(message.startswith("(think") for message in messages):
            self._read_true_state(messages)
            raise MissedCycleError("A strategy")
        start_time = time.monotonic()
        self._send_commands(shooter, keeper, trainer)
        self._read_true_state(messages + self._trainer.receive_until("(think"))
        self._update_models(lambda player: player.receive_until("(think"))
        self.require_one_on_one()
        if time.monotonic() - start_time > STEP_TIMEOUT:
            raise MissedCycleError(
                "The goalie" if SHOOTER_TEAM in self.players else "A team's program"
            )

    def require_one_on_one(self) -> None:
        """Raise `ServerError` unless exactly one shooter and one keeper can continue to play."""
        for role, bodies in (("goalie", self.state.keepers), ("taker", self.state.shooters)):
            if not bodies:
                raise ServerError(f"The {role} has disconnected from the server, or was sent off.")
        if (player_count := len(self.state.keepers) + len(self.state.shooters)) != 2:
            raise ServerError(f"Expected 2 players, got {player_count}. Start one for each role.")
        if {"half_time", "time_over", "time_extended"} & {*self.state.events}:
            raise ServerError(f"The server's half has ended. Start it with {HALF_TIME_ARGUMENT}.")

    def synchronize_clients(self) -> None:
        """Advance one cycle, then drain every connection so that all are at the latest cycle."""
        self._send_commands(NO_COMMAND, NO_COMMAND, ())
        messages = self._trainer.receive_until("(think")
        while self._trainer.has_pending_message(IDLE_TIMEOUT):
            messages.append(self._trainer.receive_message())
        self._read_true_state(messages)
        self._update_models(Connection.receive_pending)

    def close(self) -> None:
        """Disconnect all clients, and stop the clock of a server that keeps running."""
        for player in self.players.values():
            player.close("(bye)")
        self._trainer.close(*["(change_mode before_kick_off)", "(done)"] * self._is_trainer_active)

    def _connect_trainer(self) -> dict[str, str]:
        """Connect the trainer, and return the server's options."""
        request = "(init (version 18))"
        response = self._trainer.send_handshake(request, self._check_processes)
        if "already_have" in response:  # The server needs a cycle to detect a closed trainer.
            time.sleep(2 * STEP_TIMEOUT)
            response = self._trainer.send_handshake(request, self._check_processes)
        if "without_coach_mode" in response:
            _require_options({}, REQUIRED_OPTIONS)
        if not response.startswith("(init ok"):
            raise ServerError(f"The server rejected the trainer: {response[:80]}.")
        message = self._trainer.receive_until("(server_param")[-1]
        return dict(re.findall(r"\((\w+) ([^()]*)\)", message))

    def _connect_player(self, team: str, is_registered: bool) -> Connection:
        player = Connection(self._create_socket(), self._host, self._port)
        role = " (goalie)" * (team == KEEPER_TEAM)
        request = f"(reconnect {team} 1)" if is_registered else f"(init {team} (version 18){role})"
        response = player.send_handshake(request, self._check_processes)
        if not response.startswith(("(init", "(reconnect")):
            player.close()
            raise ServerError(f"The server rejected team {team}: {response[:80]}.")
        return player

    def _query_teams(self) -> dict[str, str]:
        """Return the names of the connected teams, by side."""
        return dict(re.findall(r"\(team ([lr]) ([^)]+)\)", self._run_command("(team_names)")))

    def _run_command(self, command: str) -> str:
        """Send a trainer command, and return the server's acknowledgement."""
        self._trainer.send_message(command)
        return self._trainer.receive_until(f"(ok {command[1:-1].split()[0]}")[-1]

    def _send_commands(self, shooter: Command, keeper: Command, trainer: Sequence[str]) -> None:
        for message in trainer:
            self._trainer.send_message(message)
        for team, player in self.players.items():
            command = shooter if team == SHOOTER_TEAM else keeper
            view_commands = self._models[team].steer_view(command) if self._models else ""
            player.send_message(f"{command.format_message()}{view_commands}(done)")
        self._trainer.send_message("(done)")

    def _read_true_state(self, messages: list[str]) -> None:
        if state := parse_true_state(messages, self.goal_side, self._shooter_team):
            self.state, self._trainer_messages = state, messages
            self.event_counts.update(state.events)

    def _update_models(self, receive_messages: Callable[[Connection], list[str]]) -> None:
        for team, player in self.players.items():
            messages = receive_messages(player)
            if self._models:
                self._models[team].read_messages(messages)


def _require_options(actual: dict[str, str], expected: Options) -> None:
    """Raise `ServerError` unless the server's options `actual` have the values in `expected`."""
    missing = {
        name: value
        for name, value in expected.items()
        if not isclose(float(actual.get(name, "nan")), value, rel_tol=1e-6)
    }
    if missing:
        found = ", ".join(f"{name}={actual[name]}" for name in missing if name in actual)
        message = f"The server needs the options {' '.join(format_options(missing))}."
        raise ServerError(message + f" It has {found}." * bool(found))
