"""`soccer server` against replayed transcripts. test_server_live.py uses the real server."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import server_transcripts
from server_transcripts import MATCH, SHOOT_OUT, read_sessions

import soccer
from soccer.server import processes
from soccer.server.namespace import Namespace
from soccer.server.physics import PHYSICS_OPTIONS

pytestmark = pytest.mark.skipif(os.name != "posix", reason="rcssserver needs a POSIX system")
OUTCOMES = json.loads((server_transcripts.DATA_DIRECTORY / "outcomes.json").read_text())
ARGUMENTS = [
    *("server", "--shooter", MATCH["shooter"], "--preset", MATCH["preset"]),
    *(f"--set={name}={value}" for name, value in MATCH["settings"].items()),
    *("--episodes", str(MATCH["episodes"])),
    "--allow-open-ports",  # For systems without namespaces. The mock binds only loopback.
]
# Like a team's start script, this command exits and leaves its player running.
GOALIE = "sh -c 'sleep 60 & echo $! {port} > goalie.pid'"
OPPONENTS = {"keeper": ["--keeper", "intercept", "--exact-state"], "goalie": ["--goalie", GOALIE]}


def build_replay_command(transcript):
    return [sys.executable, server_transcripts.__file__, "replay", transcript]


@pytest.fixture
def install_mock_server(tmp_path, monkeypatch):
    """Return a function that puts a mock rcssserver on PATH, which writes the real one's files."""
    monkeypatch.chdir(tmp_path)
    for name in ("bin", "scratch"):
        Path(name).mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr("tempfile.tempdir", None)

    def install_script(transcript, **environment):
        replay_command = shlex.join(build_replay_command(transcript))
        script = tmp_path / "bin/rcssserver"
        script.write_text(
            '#!/bin/sh\ntouch "$RCSS_CONF_DIR/server.conf" a.log\n'
            f"cd {shlex.quote(str(tmp_path))}\n"
            "touch server.pid; session=$(wc -l < server.pid); echo $$ >> server.pid\n"
            "readlink /proc/self/ns/net > bin/network\n"
            f'exec {replay_command} $session "$@"\n'
        )
        script.chmod(0o755)
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))

    return install_script


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text().split()[0])).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_cleaned_up():
    pid_files = list(Path().glob("*.pid"))
    assert pid_files
    wait_until(lambda: all(map(has_exited, pid_files)) and not any(Path("scratch").iterdir()))
    assert {path.name for path in Path().iterdir() if path not in pid_files} <= {
        *("bin", "scratch", "results")
    }


def count_announcements(transcript, prefix):
    events = (event for session in read_sessions(transcript) for event in session)
    return sum(client == 0 and f" {prefix}" in text for client, _, text in events if "hear" in text)


def read_saved_outcomes():
    return list(pd.read_csv("results/server/episodes.csv").outcome)


@pytest.mark.parametrize("transcript", OPPONENTS)
def test_match_reproduces_transcript(command, install_mock_server, transcript):
    install_mock_server(transcript)
    status, stdout, stderr = command(*ARGUMENTS, *OPPONENTS[transcript], "--json")
    assert status == 0, stderr
    result = json.loads(stdout)
    assert read_saved_outcomes() == OUTCOMES[transcript]
    goal_count = count_announcements(transcript, "goal_l_")
    assert 0 < goal_count < 8
    assert (result["episodes"], result["goal_rate"]) == (8, goal_count / 8)
    assert result["outcomes"] == {
        name: OUTCOMES[transcript].count(name) for name in result["outcomes"]
    }
    keeper = "intercept" if transcript == "keeper" else "goalie"
    predicted = soccer.evaluate(**MATCH | {"keeper": keeper, "episodes": 100_000})
    assert result["predicted"]["outcomes"] == predicted.outcomes
    shots = soccer.read_shots("results/server/shots.csv")
    assert list(shots.outcome) == [name for name in OUTCOMES[transcript] if name != "tackle"]
    assert shots.ball_speed.between(24, 32).all()
    assert_cleaned_up()


def test_shoot_out_follows_server_verdicts_on_both_goals(install_mock_server):
    install_mock_server("taker")
    taker = "sh -c 'echo {team} > bin/team; exec sleep 60'"
    match = soccer.play_in_server(**SHOOT_OUT, taker=taker, episodes=6, allow_open_ports=True)
    episodes = match.episodes
    assert list(episodes.outcome) == OUTCOMES["taker"]
    assert match.real.outcomes["goal"] == count_announcements("taker", "penalty_score")
    assert "".join(episodes.goal_side) in ("lllrrr", "rrrlll")
    assert episodes.start_keeper_x.between(38.5, 52.5).all()
    assert Path("bin/team").read_text() == "SoccerShooter\n"
    # The referee sees no commands, so the keeper's last command checks its inference.
    last_commands = list(find_final_keeper_commands("taker"))
    is_captured = episodes.ended_by.isin(["catch", "kick", "tackle"])
    assert is_captured.any()
    assert list(episodes.ended_by[is_captured]) == list(pd.Series(last_commands)[is_captured])
    assert match.shots.ball_speed.between(15, 32).all()
    assert_cleaned_up()


def find_final_keeper_commands(transcript):
    """Yield the name of the keeper's last command before each verdict on a penalty."""
    for session in read_sessions(transcript):
        is_taken, name = False, ""
        for client, direction, text in session:
            if (client, direction) == (1, ">"):
                name = re.match(r"\((\w+)", text)[1]
            elif client == 1 and re.match(r"\(hear.*penalty_(taken|miss|score)", text):
                if is_taken:
                    yield name
                is_taken = "taken" in text


def test_players_ignore_simulated_sensor_error(install_mock_server):
    install_mock_server("penalties")
    errors = {"shooter.sensor_noise": 3, "keeper.sensor_noise": 3, "keeper.sensor_delay": 0.3}
    keywords = SHOOT_OUT | {"settings": SHOOT_OUT["settings"] | errors, "allow_open_ports": True}
    match = soccer.play_in_server("near(distance=24)", episodes=2, **keywords)
    assert list(match.episodes.outcome) == OUTCOMES["penalties"]


def test_server_and_goalie_share_network_with_only_loopback(command, install_mock_server):
    try:
        Namespace().close()
    except OSError as error:
        pytest.skip(f"needs network namespaces: {error}")
    install_mock_server("goalie")
    goalie = "sh -c 'readlink /proc/self/ns/net > network; cat /proc/net/dev > interfaces'"
    status, _, stderr = command(*ARGUMENTS[:-1], "--goalie", goalie)
    assert status == 0, stderr
    network = Path("network").read_text()
    assert network == Path("bin/network").read_text() != f"{Path('/proc/self/ns/net').readlink()}\n"
    assert re.findall(r"(\w+):", Path("interfaces").read_text()) == ["lo"]


def test_open_ports_need_permission(command, install_mock_server, monkeypatch):
    def deny_namespace(flags):
        raise PermissionError(1, "Operation not permitted")

    install_mock_server("keeper")
    monkeypatch.setattr("os.unshare", deny_namespace, raising=False)
    status, _, stderr = command(*ARGUMENTS[:-1], *OPPONENTS["keeper"])
    assert status == 2
    assert "--allow-open-ports" in stderr
    assert not Path("server.pid").exists()
    assert command(*ARGUMENTS, *OPPONENTS["keeper"])[0] == 0


def test_server_with_other_physics_is_rejected(command, install_mock_server, monkeypatch):
    install_mock_server("keeper")
    monkeypatch.setitem(PHYSICS_OPTIONS, "ball_decay", 0.9)
    status, _, stderr = command(*ARGUMENTS, *OPPONENTS["keeper"])
    assert status == 2
    assert "needs the options server::ball_decay=0.9. It has ball_decay=0.94." in stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --shooter or"),
        (["--taker", "sh {team}"], "--taker needs a shoot-out"),
        (["--taker", "sh {team}", "--join"], "remove --join"),
    ],
)
def test_invalid_taker_is_reported(command, options, message):
    status, _, stderr = command("server", *options)
    assert status == 2
    assert message in stderr


def test_command_prints_summary_and_numbers_output_directory(command, install_mock_server):
    install_mock_server("keeper")
    Path("results/server").mkdir(parents=True)
    status, stdout, stderr = command(*ARGUMENTS, *OPPONENTS["keeper"])
    assert status == 0, stderr
    assert re.search(r"no_shot +0 +0.0% \(0.0% to 32.4%\) +0.0% \(0.0% to 0.0%\)", stdout)
    assert Path("results/server-2/shots.csv").exists()


def test_join_leaves_server_running(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port = processes.find_free_port()
    with subprocess.Popen([*build_replay_command("goalie"), "0", f"server::port={port}"]) as server:
        try:
            match = soccer.play_in_server(**MATCH, join=True, port=port)
            assert server.poll() is None
        finally:
            server.kill()
    assert list(match.episodes.outcome) == OUTCOMES["goalie"]
    assert match.real.outcomes["goal"] == OUTCOMES["goalie"].count("goal")
    assert len(soccer.predict_shots(match.shots).goal_probability) == len(match.shots)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (
            {"TRANSCRIPT_ERROR": "Out of memory"},
            "server process exited with status 1.\n  Out of memory",
        ),
        ({}, "within 5 s: timed out"),
    ],
)
def test_server_failure_keeps_completed_episodes(
    command, install_mock_server, environment, message
):
    install_mock_server("keeper", TRANSCRIPT_FRACTION=0.6, **environment)
    status, stdout, stderr = command(*ARGUMENTS, *OPPONENTS["keeper"])
    saved_outcomes = read_saved_outcomes()
    assert (status, stdout) == (2, "")
    assert message in stderr
    assert f"Episodes saved in results/server: {len(saved_outcomes)}." in stderr
    assert 1 < len(saved_outcomes) < 8
    assert saved_outcomes == OUTCOMES["keeper"][: len(saved_outcomes)]
    assert_cleaned_up()


def test_goalie_exit_reports_status_and_output(command, install_mock_server):
    install_mock_server("goalie", TRANSCRIPT_FRACTION=0.3)
    goalie = "sh -c 'echo No formation for {port}; exit 3'"
    status, _, stderr = command(*ARGUMENTS, "--goalie", goalie)
    assert status == 2
    assert re.search(r"goalie process exited with status 3.\n  No formation for \d+", stderr)
    assert_cleaned_up()


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_signal_keeps_episodes_and_cleans_up(install_mock_server, signal_name):
    install_mock_server("goalie", TRANSCRIPT_FRACTION=0.6)
    with subprocess.Popen(
        [sys.executable, "-m", "soccer", *ARGUMENTS, *OPPONENTS["goalie"]],
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(Path("results/server/shots.csv").exists)
        os.killpg(process.pid, getattr(signal, signal_name))
    assert process.returncode == (130 if signal_name == "SIGINT" else -getattr(signal, signal_name))
    assert read_saved_outcomes()[0] == OUTCOMES["goalie"][0]
    assert_cleaned_up()


def test_missing_executable_is_reported(command, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, stderr = command(*ARGUMENTS)
    assert status == 2
    assert "no rcssserver on PATH" in stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"), [(["--join"], "No response from rcssserver"), ([], "is in use")]
)
def test_occupied_port_is_reported(command, install_mock_server, monkeypatch, options, message):
    install_mock_server("keeper")
    monkeypatch.setattr("soccer.server.connection.HANDSHAKE_TIMEOUT", 0.3)
    monkeypatch.delattr("os.unshare", raising=False)
    port = processes.find_free_port()
    with socket.socket(type=socket.SOCK_DGRAM) as blocking_socket:
        blocking_socket.bind(("127.0.0.1", port + 1))
        status, _, stderr = command(*ARGUMENTS, "--port", port, *options)
    assert status == 2
    assert message in stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--keeper", "sway", "--goalie", "sh"], "not both"),
        (["--goalie", "./missing -g"], "--goalie must start with an executable"),
        (["--goalie", "sh 'open"], "Cannot parse --goalie"),
        (["--taker", "sh {team}"], "either --shooter or"),
        (["--taker-number", "12"], "taker_number must be between"),
        (["--preset", "robocup2d-penalty", "--set", "start.keeper_x=30"], "keeper_x >= 38.5"),
        (["--keeper", "learned"], "trained policy, not 'learned'"),
        (["--host", "localhost"], "add --join"),
        (["--port", "70000"], "port must be between"),
        (["--episodes", "0"], "episodes must be between"),
        (["--preset", "ssl-b"], "pitch.half_length must be the server's 52.5"),
        (["--out", "shots.csv"], "--out must be a directory"),
        (["--out", "existing/shots.csv/below"], "Cannot write"),
        (["--out", "existing"], "was not written by soccer"),
    ],
)
def test_invalid_option_starts_no_process(command, install_mock_server, options, message):
    install_mock_server("keeper")
    Path("existing").mkdir()
    Path("existing/shots.csv").write_text("user data")
    status, _, stderr = command("server", "--shooter", "near", *options)
    assert status == 2
    assert message in stderr
    assert not Path("server.pid").exists()
    assert Path("existing/shots.csv").read_text() == "user data"
