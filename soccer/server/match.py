"""A match in rcssserver, with its saved tables and the engine's prediction for it."""

import math
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from soccer import limits
from soccer.engine.state import OUTCOMES
from soccer.errors import SoccerError, require_count
from soccer.files import PathLike, require_writable
from soccer.output_directory import OutputDirectory
from soccer.players.registry import PlayerSpec
from soccer.rules.parameters import Pitch, Preset, load_preset
from soccer.rules.validation import Settings, flatten_settings
from soccer.server import processes, starts
from soccer.server.adapter import EngineAdapter
from soccer.server.client import KEEPER_TEAM, SHOOTER_TEAM, MissedCycleError, Session
from soccer.server.connection import ServerError
from soccer.server.episode import SHOT_COLUMNS, play_episode
from soccer.simulation import evaluation
from soccer.simulation.simulator import Simulator
from soccer.trust_store import require_trusted_keeper

MAX_PORT = 65533
PREDICTION_EPISODE_COUNT, PYTHON_PREDICTION_EPISODE_COUNT = 100_000, 10_000
MAX_ATTEMPTS = 3  # Per episode, if a client misses a cycle.
EPISODES_FILE, SHOTS_FILE = "episodes.csv", "shots.csv"
SAVE_INTERVAL = 1.0  # In seconds.
SHOT_OUTCOMES = ("goal", "save", "miss")
SHOT_TABLE_COLUMNS = ["episode", *SHOT_COLUMNS, "outcome"]
MAX_GOAL_DRAWS = 30  # The limit on the servers that are started to draw the other goal.


@dataclass(frozen=True)
class ServerMatch:
    """The result of `play_in_server`.

    Attributes:
        episodes: One row per episode, with the columns of episodes.csv.
        predicted: The simulator's outcomes for the same shooter and settings.
        keeper: The name of the keeper that `predicted` was simulated against.
    """

    episodes: pd.DataFrame
    predicted: evaluation.Evaluation
    keeper: str

    @property
    def real(self) -> evaluation.Evaluation:
        """Return the counts of the outcomes that occurred in the server."""
        counts = self.episodes["outcome"].value_counts()
        return evaluation.Evaluation(np.array([[counts.get(outcome, 0) for outcome in OUTCOMES]]))

    @property
    def shots(self) -> pd.DataFrame:
        """Return the episodes that ended in a goal, save or miss, in the format of `read_shots`."""
        episodes = self.episodes
        is_shot = episodes["outcome"].isin(SHOT_OUTCOMES) & episodes["aim_y"].notna()
        return episodes.loc[is_shot, SHOT_TABLE_COLUMNS]

    @property
    def replay_count(self) -> int:
        """Return how many times an episode was restarted because a client missed a cycle."""
        return int(self.episodes["replays"].sum())


def play_in_server(
    shooter: PlayerSpec | None = None,
    keeper: PlayerSpec | None = None,
    episodes: int = 200,
    *,
    taker: str | None = None,
    goalie: str | None = None,
    taker_number: int = 10,
    exact_state: bool = False,
    allow_open_ports: bool = False,
    join: bool = False,
    host: str = processes.LOOPBACK,
    port: int | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    preset: Preset = "robocup2d",
    settings: Settings | None = None,
    progress: Callable[[int], None] | None = None,
) -> ServerMatch:
    """Play episodes in rcssserver, and predict their outcomes with the simulator.

    If the preset has `shoot_out`, they are penalties under the server's own shoot-out referee.

    Args:
        shooter: The shooter, in any form that `evaluate` accepts.
        keeper: The keeper's spec. Without `keeper` and `goalie`, the opponent is the preset's
            `shots.keeper` or, with `join`, the goalie that is connected to the server.
        episodes: The number of episodes to play.
        taker: Instead of `shooter` in a shoot-out, the command that starts a team's taker. The
            prediction then uses `penalty_taker`.
        goalie: Instead of `keeper`, the command that starts a team's goalie. The prediction then
            uses the preset's `shots.keeper`. In both commands, `{host}`, `{port}` and the team
            name `{team}` are substituted.
        taker_number: The uniform number of the player that takes the first penalty of the
            `taker`'s team.
        exact_state: Whether our players act on the true state, instead of on their own sight.
        allow_open_ports: Whether to start the server even if the system cannot isolate it in a
            network namespace. It then listens on every network interface.
        join: Whether to connect to a running server. Otherwise a server is started.
        host: The host of the server to join.
        port: The players' UDP port. The default is 6000, or a free port for a server that is
            started with open ports.
        out: The directory in which episodes.csv and shots.csv are saved during play. With None,
            nothing is saved.
        seed: The seed of the start positions and the players' choices. The server's noise is not
            seeded.
        preset: The preset that determines the start positions, the time limit and the prediction.
            Its pitch must have the server's dimensions.
        settings: Overrides of the preset's values. They do not change the server's physics.
        progress: A function that is called after each episode with the number completed.

    Returns:
        A `ServerMatch` with the real and the predicted outcomes.

    Raises:
        SoccerError: An argument is invalid, or the server or a program exits or times out.
            The completed episodes remain in `out`.
    """
    require_count("episodes", episodes, limits.MAX_FITTED_SHOTS)
    if port is not None:
        require_count("port", port, MAX_PORT)
    require_count("taker_number", taker_number, starts.TEAM_SIZE)
    if (shooter is None) == (taker is None):
        raise SoccerError("Pass either --shooter or, in a shoot-out, --taker.")
    if taker is not None and join:
        raise SoccerError("--taker needs a new server to get its uniform number, so remove --join.")
    if keeper is not None and goalie is not None:
        raise SoccerError(f"Pass --keeper ({keeper!r}) or --goalie ({goalie!r}), not both.")
    if host != processes.LOOPBACK and not join:
        raise SoccerError(f"--host {host!r} refers to a running server, so add --join.")
    controls_keeper = keeper is not None or (goalie is None and not join)
    teams = [SHOOTER_TEAM] * (taker is None) + [KEEPER_TEAM] * controls_keeper
    if keeper is None:
        overrides = flatten_settings(settings or {})
        keeper = overrides.get("shots.keeper", load_preset(preset).shots.keeper)
        require_trusted_keeper(keeper)
    shooter = "penalty_taker" if shooter is None else shooter
    setup = evaluation.resolve_fixed_setup(shooter, keeper, preset, settings)
    parameters = setup.parameters
    _require_server_pitch(parameters.pitch)
    if taker is not None and not parameters.shoot_out:
        raise SoccerError("--taker needs a shoot-out, so add --preset robocup2d-penalty.")
    if controls_keeper and parameters.shoot_out:
        starts.require_legal_keeper_start(parameters)
    key, recorder = evaluation.derive_test_key(seed, 0), EpisodeRecorder(out)
    programs = {
        role: processes.parse_program_command(role, command)
        for role, command in (("taker", taker), ("goalie", goalie))
        if command is not None
    }
    config = processes.SessionConfig(
        executable=None if join else processes.find_server_executable(),
        options=starts.build_shoot_out_options(parameters.time_limit)
        if parameters.shoot_out
        else {},
        teams=teams,
        programs=programs,
        host=host,
        port=port,
        taker_number=taker_number,
        exact_state=exact_state,
        allow_open_ports=allow_open_ports,
    )

    # Predict first, so that a faulty strategy fails before any process starts.
    simulator = Simulator(setup)
    count = PYTHON_PREDICTION_EPISODE_COUNT if simulator.runs_python else PREDICTION_EPISODE_COUNT
    predicted = evaluation.run_episodes(simulator, key, count)
    adapter = EngineAdapter(simulator, key)
    adapter.start_episode(0)  # Compile now, because the server would not wait for it.

    try:
        with (
            simulator.activate_run(key),
            closing(_play_episodes(config, adapter, episodes)) as rows,
        ):
            for row in rows:
                recorder.add_row(row)
                if progress:
                    progress(len(recorder.rows))
    except SoccerError as error:
        if recorder.rows and recorder.directory:
            error.args = (f"{error}\nEpisodes saved in {out}: {len(recorder.rows):,}.",)
        raise
    finally:
        recorder.save_tables()
    return ServerMatch(pd.DataFrame(recorder.rows), predicted, setup.keeper.name)


def _require_server_pitch(pitch: Pitch) -> None:
    for name, expected in Pitch():  # The defaults are the server's dimensions.
        if (actual := getattr(pitch, name)) != expected:
            raise SoccerError(f"pitch.{name} must be the server's {expected:g}, got {actual:g}.")


def _play_episodes(
    config: processes.SessionConfig, adapter: EngineAdapter, episode_count: int
) -> Generator[dict[str, Any]]:
    """Yield the row of each episode. Half of a shoot-out is played on each goal.

    The referee draws the goal once per server, so servers are started until it draws the other.
    """
    uses_both_goals = adapter.parameters.shoot_out and config.executable
    split = (episode_count + 1) // 2 if uses_both_goals else episode_count
    used_goal = ""
    for episodes in filter(None, (range(split), range(split, episode_count))):
        for _ in range(MAX_GOAL_DRAWS):
            with processes.open_session(config) as session:
                if uses_both_goals:
                    _retry_missed_cycles(session, starts.wait_for_turn)
                if session.goal_side != used_goal:
                    used_goal = session.goal_side
                    for episode in episodes:
                        row, replay_count = _retry_missed_cycles(
                            session, play_episode, adapter, episode
                        )
                        yield row | {"replays": replay_count}
                    break
        else:
            raise ServerError(f"{MAX_GOAL_DRAWS} servers in a row drew the goal {used_goal!r}.")


def _retry_missed_cycles(session: Session, function: Callable, *arguments: Any) -> tuple[Any, int]:
    """Return `function(session, *arguments)`, and how often a missed cycle restarted it."""
    for replay_count in range(MAX_ATTEMPTS):
        try:
            return function(session, *arguments), replay_count
        except MissedCycleError as error:
            client_name = str(error)
            session.synchronize_clients()
    raise ServerError(f"{client_name} exceeded the server's 1.25 s timeout {MAX_ATTEMPTS} times.")


def _format_line(values: Iterable[Any]) -> str:
    """Return a line of CSV, with NaN as an empty field. No value needs quotes."""
    return ",".join(str(value) if value == value else "" for value in values) + "\n"


class EpisodeRecorder:
    """A recorder of one row per episode, which saves the tables in `out` unless that is None."""

    def __init__(self, out: PathLike | None) -> None:
        self.directory = directory = None if out is None else Path(out)
        self.rows: list[dict[str, Any]] = []
        # Rows are formatted only once, so that saving stays fast in a long match.
        self._episode_lines, self._shot_lines = list[str](), [_format_line(SHOT_TABLE_COLUMNS)]
        self._next_save_time = 0.0
        if directory:
            if directory.suffix.lower() == ".csv":
                raise SoccerError(f"--out must be a directory, got the file name '{out}'.")
            paths = directory / EPISODES_FILE, directory / SHOTS_FILE
            require_writable(paths[0])
            OutputDirectory(directory).require_replaceable(*paths)

    def add_row(self, row: dict[str, Any]) -> None:
        """Append `row` and save periodically, because Ctrl-C exits without running any cleanup."""
        row = {
            name: round(value, 4) if isinstance(value, float) else value
            for name, value in row.items()
        }
        self.rows.append(row)
        self._episode_lines.append(_format_line(row.values()))
        if row["outcome"] in SHOT_OUTCOMES and not math.isnan(row["aim_y"]):
            self._shot_lines.append(_format_line(row[name] for name in SHOT_TABLE_COLUMNS))
        if time.monotonic() >= self._next_save_time:
            self.save_tables()
            self._next_save_time = time.monotonic() + SAVE_INTERVAL

    def save_tables(self) -> None:
        if self.directory and self.rows:
            output, header = OutputDirectory(self.directory), _format_line(self.rows[0])
            output.write_file(self.directory / EPISODES_FILE, header + "".join(self._episode_lines))
            output.write_file(self.directory / SHOTS_FILE, "".join(self._shot_lines))
