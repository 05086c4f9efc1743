"""Tests against the rcssserver on PATH, if any. It runs in a network namespace."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import closing

import pandas as pd
import psutil
import pytest

import soccer
from soccer.server import processes
from soccer.server.starts import build_shoot_out_options

pytestmark = pytest.mark.skipif(not shutil.which("rcssserver"), reason="needs rcssserver")
CENTRAL_STARTS = {"start.ball_x": [22, 27], "start.ball_y": [-5, 5], "start.keeper_y": 0}


def test_keeper_runs_and_catches():
    still, running = (
        soccer.play_in_server("left", keeper, 60, settings=CENTRAL_STARTS)
        for keeper in ("still", "intercept")
    )
    assert still.real.goal_rate > 0.7
    assert running.real.goal_rate < 0.3
    assert (running.episodes.won_by == "catch").mean() > 0.5


def test_saved_shots_can_be_fitted(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    status, stdout, stderr = command("server", "--shooter", "near(distance=12)", "--json")
    assert status == 0, stderr
    assert sum(json.loads(stdout)["outcomes"].values()) == 200
    assert [path.name for path in tmp_path.iterdir()] == ["results"]
    options = ("--out", "team.toml", "--resamples", 2)
    status, _, stderr = command("shots", "fit", "results/server/shots.csv", *options)
    assert status == 0, stderr


@pytest.mark.parametrize("preset", ["robocup2d", "robocup2d-penalty"])
def test_running_server_can_be_joined_twice(preset, tmp_path):
    options = build_shoot_out_options(15) if "penalty" in preset else {"fullstate_l": 1}
    command = [sys.executable, "-m", "soccer", "server", "--join", "--preset", preset, "--json"]
    command += ["--shooter", "left", "--keeper", "absent", "--episodes", "3", "--out", tmp_path]
    with closing(processes.ProcessGroup()) as group:
        group.isolate_network()
        group.start_server(processes.find_server_executable(), processes.DEFAULT_PORT, options)
        for _ in range(2):
            stdout = subprocess.check_output(command, preexec_fn=group.namespace.enter)
            assert json.loads(stdout)["episodes"] == 3
            assert pd.read_csv(tmp_path / "episodes.csv").aim_y.between(2.3, 7.01).all()


@pytest.mark.parametrize(
    ("shooter", "keeper", "ended_by"),
    [
        ("near(distance=12)", "absent", {"goal", "out"}),
        ("dribble", "guard(depth=10)", {"catch", "kick"}),
        ("dribble", "guard(depth=22)", {"kick", "tackle"}),
    ],
)
def test_shoot_out_uses_both_goals(shooter, keeper, ended_by):
    episodes = soccer.play_in_server(shooter, keeper, 10, preset="robocup2d-penalty").episodes
    assert episodes.goal_side.value_counts().to_dict() == {"l": 5, "r": 5}
    assert episodes.ended_by.isin(ended_by).mean() > 0.5


def test_penalty_ends_at_time_limit():
    match = soccer.play_in_server(
        "dribble", "still", 1, preset="robocup2d-penalty", settings={"time_limit": 1}
    )
    row = match.episodes.iloc[0]
    assert (row.outcome, row.ended_by, row.seconds) == ("no_shot", "time_limit", 1.1)


def test_match_resumes_after_missed_cycle():
    match = soccer.play_in_server(
        "near(distance=12)",
        "absent",
        12,
        progress=lambda episode_count: time.sleep(3 * (episode_count == 1)),
    )
    assert match.shots.ball_speed.between(22, 32).sum() == 12
    assert list(match.episodes.replays[:2]) == [0, 1]


def test_killed_server_is_reported(tmp_path):
    def kill_server(episode_count):
        for child in psutil.Process().children():
            if episode_count == 3 and child.name() == "rcssserver":
                child.kill()

    message = r"(?s)server process exited on signal 9.*saved in .*: 3"
    with pytest.raises(soccer.SoccerError, match=message):
        soccer.play_in_server("near", "sway", 10, out=tmp_path, progress=kill_server)


FAILING_GOALIE = """
import socket, sys, time
connection = socket.socket(type=socket.SOCK_DGRAM)
connection.sendto(b"(init Team (version 18) (goalie))\\0", ("127.0.0.1", int(sys.argv[1])))
connection.connect(connection.recvfrom(8192)[1])
for _ in range(150):
    while not connection.recv(8192).startswith(b"(think"):
        pass
    connection.send(b"(done)\\0")
"""


@pytest.mark.parametrize(
    ("final_statement", "message"),
    [
        ("time.sleep(60)", "The goalie exceeded the server's 1.25 s timeout"),
        ("sys.exit(3)", "The goalie process exited with status 3"),
        ("connection.send(b'(bye)\\0')", "The goalie has disconnected"),
    ],
)
def test_goalie_failure_keeps_completed_episodes(command, final_statement, message):
    goalie = shlex.join([sys.executable, "-c", FAILING_GOALIE + final_statement, "{port}"])
    status, _, stderr = command("server", "--shooter", "left", "--goalie", goalie)
    assert status == 2
    assert message in stderr
    assert len(soccer.read_shots("results/server/shots.csv"))
