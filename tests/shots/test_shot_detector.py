"""Game logs are parsed, and their shots detected, through `extract_shots`."""

import csv
import gzip
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import soccer
from soccer import limits
from soccer.shots.validation import ShotWarning

LOGS = Path(__file__).parents[1] / "data/logs"
ONE_SHOT = (LOGS / "one-shot.rcg").read_text()
DUEL_LOGS = ("duels-version-6", "duels-json")
KICK, TACKLE, CATCH, COLLISION, GOALIE = 0x2, 0x1000, 0x10, 0x440, 0x8
STRIKER, TEAMMATE, KEEPER, DEFENDER = "l 9", "l 7", "r 1", "r 4"


class LogBuilder:
    """Builds a text log step by step, using the server's ball dynamics without noise."""

    def __init__(self, ball=40 + 0j, header="", mode="play_on", keeper=(KEEPER, GOALIE)):
        self.lines = ["ULG5", header, f"(playmode 0 {mode})", "(team 0 Reds Blues 0 0)"]
        self.ball, self.velocity, self.cycle = ball, 0j, 0
        self.players = {STRIKER: (ball - 0.5, 0), TEAMMATE: (30 + 9j, 0), DEFENDER: (45 + 9j, 0)}
        self.players[keeper[0]] = (50 + 1j, keeper[1])
        self.add_step()

    def add_step(self, actions=None, velocity=None, mode=None, step_count=1):
        for _ in range(step_count):
            self.cycle += 1
            self.velocity = self.velocity if velocity is None else complex(velocity)
            self.ball, self.velocity = self.ball + self.velocity, self.velocity * 0.94
            if mode:
                self.lines.append(f"(playmode {self.cycle} {mode})")
            players = " ".join(
                f"(({name}) 0 {1 | state | (actions or {}).get(name, 0):#x} "
                f"{position.real} {position.imag} 0 0 90 0 (v h 90) (s 8000 1 1) "
                "(c 0 0 0 0 0 0 0 0 0 0 0))"
                for name, (position, state) in self.players.items()
            )
            ball = f"{self.ball.real} {self.ball.imag} {self.velocity.real} {self.velocity.imag}"
            self.lines.append(f"(show {self.cycle} ((b) {ball}) {players})")
        return self

    def add_kick(self, velocity=2.5, kicker=STRIKER):
        return self.add_step({kicker: KICK}, velocity)

    def add_catch(self):
        return self.add_step({KEEPER: CATCH}, 0, "free_kick_r")

    def roll_ball(self):
        return self.add_step(step_count=40)

    def __str__(self):
        return "\n".join(self.lines) + "\n"


@pytest.fixture
def extract_content(tmp_path):
    def write_and_extract(content, **keywords):
        path = tmp_path / "match.rcg"
        path.write_bytes(content if isinstance(content, bytes) else str(content).encode())
        return soccer.extract_shots(path, **keywords)

    return write_and_extract


def read_decompressed(name):
    return gzip.decompress((LOGS / f"{name}.rcg.gz").read_bytes())


def get_rows(shots, *columns):
    return list(shots[list(columns)].itertuples(index=False, name=None))


def have_equal_shots(first, second):
    return first.drop(columns="log").equals(second.drop(columns="log"))


@pytest.mark.parametrize(
    ("name", "extra_cycles"), [("duels-version-6", {843}), ("duels-json", set())]
)
def test_recorded_shots_are_detected(name, extra_cycles):
    """The recorder could not measure the shot of cycle 843, which hit the keeper at once."""
    shots = soccer.extract_shots(LOGS / f"{name}.rcg.gz").set_index("cycle")
    expected = pd.read_csv(LOGS / f"{name}-shots.csv", index_col="cycle")
    assert {*shots.index} == {*expected.index} | extra_cycles
    assert list(shots.outcome[expected.index]) == list(expected.pop("outcome"))
    assert (shots.loc[expected.index, expected.columns] - expected).abs().max().max() < 0.01
    assert not shots.touched.any()


def test_immediate_keeper_collision_preserves_shot_speed():
    shot = soccer.extract_shots(LOGS / "duels-version-6.rcg.gz").set_index("cycle").loc[843]
    assert (shot.outcome, round(shot.ball_speed)) == ("save", 27)
    # The keeper went from (50.0314, -6.6422) to (49.8834, -6.6232) in the server's frame.
    assert (shot.keeper_vx, shot.keeper_vy) == pytest.approx((-1.48, -0.19), abs=0.005)


def test_keeper_velocity_uses_the_decay_of_its_type(extract_content):
    log = ONE_SHOT.replace("0 0x9 51 -3 0 0", "3 0x9 51 -3 0.1 0.3")
    log = log.replace("\n", "\n(player_type (id 3)(player_decay 0.5))\n", 1)
    assert get_rows(extract_content(log), "keeper_vx", "keeper_vy", "keeper_y") == [(2, -6, 3)]


def test_match_has_shots_at_both_goals_and_excludes_corners():
    shots = soccer.extract_shots(LOGS / "match-cuts.rcg.gz")
    assert get_rows(shots, "cycle", "team", "player", "keeper_team", "outcome", "touched") == [
        (363, "BaseA", 11, "BaseB", "goal", 0),
        (788, "BaseA", 10, "BaseB", "miss", 1),
        (914, "BaseB", 11, "BaseA", "save", 0),
    ]
    assert list(np.sign(shots.keeper_x)) == [1, 1, -1]


def test_shoot_out_uses_one_goal_for_both_teams():
    shots = soccer.extract_shots(LOGS / "shoot-out-cuts.rcg.gz")
    assert get_rows(shots, "team", "keeper_team", "outcome", "play_mode") == [
        ("BaseA", "BaseB", "goal", "penalty_taken_l"),
        ("BaseB", "BaseA", "goal", "penalty_taken_r"),
        ("BaseA", "BaseB", "save", "penalty_taken_l"),
    ]
    assert (shots.keeper_x > 0).all()


@pytest.mark.parametrize(
    ("velocity", "step_count", "actions", "final_mode", "expected_outcomes"),
    [
        pytest.param(0.5 + 0.6j, 1, {}, "penalty_score_l", [], id="foul during a wide dribble"),
        pytest.param(2.5, 1, {}, "penalty_score_l", [], id="foul during a shot"),
        pytest.param(2.5, 1, {KEEPER: CATCH}, "penalty_score_l", [], id="illegal catch"),
        pytest.param(2.5, 1, {}, "penalty_miss_l", [], id="time limit during a shot"),
        pytest.param(2.5, 4, {}, "penalty_score_l", ["goal"], id="goal"),
        pytest.param(2.5 + 1.6j, 4, {}, "penalty_miss_l", ["miss"], id="out"),
        pytest.param(2.5, 1, {KEEPER: CATCH}, "penalty_miss_l", ["save"], id="legal catch"),
    ],
)
def test_shoot_out_outcome_depends_on_ball_position(
    extract_content, velocity, step_count, actions, final_mode, expected_outcomes
):
    builder = LogBuilder(mode="penalty_taken_l").add_kick(velocity).add_step(step_count=step_count)
    builder.add_step(actions, mode=final_mode).add_step(velocity=0)
    assert list(extract_content(builder).outcome) == expected_outcomes


SHOT_CASES = {
    "goal with no referee": (LogBuilder().add_kick().roll_ball(), [("goal", 0)]),
    "catch": (LogBuilder().add_kick().add_step().add_catch(), [("save", 0)]),
    "just wide": (LogBuilder().add_kick(2.2 + 1.5j).roll_ball(), [("miss", 0)]),
    "caught going wide": (LogBuilder().add_kick(2.2 + 1.5j).add_step().add_catch(), [("miss", 0)]),
    "off the post": (LogBuilder().add_kick().add_step(velocity=-1).roll_ball(), [("miss", 0)]),
    "cross": (LogBuilder(50 + 25j).add_kick(0.1 - 2.6j).roll_ball(), []),
    "pass": (LogBuilder().add_kick().add_step().add_kick(-1, TEAMMATE).roll_ball(), []),
    "pass and shot": (LogBuilder().add_kick().add_kick(2.5, TEAMMATE).roll_ball(), [("goal", 0)]),
    "dribble": (LogBuilder(45 + 0j).add_kick(0.8).add_step().add_kick(0.8).add_catch(), []),
    "weak shot": (LogBuilder().add_kick(1).add_step(step_count=12).add_catch(), [("save", 0)]),
    "clearance": (LogBuilder(-40 + 0j).add_kick(3).roll_ball().roll_ball().roll_ball(), []),
    "own goal": (LogBuilder().add_kick(kicker=DEFENDER).roll_ball(), []),
    "failed kick": (LogBuilder().add_step({STRIKER: KICK | 0x4}, 2.5).roll_ball(), []),
    "by a tackle": (
        LogBuilder().add_step({STRIKER: TACKLE}, 2.5).add_step({STRIKER: TACKLE}).roll_ball(),
        [("goal", 0)],
    ),
    "blocked": (
        LogBuilder().add_kick().add_step({DEFENDER: COLLISION}, -0.2).roll_ball(),
        [("save", 1)],
    ),
    "deflected in": (
        LogBuilder().add_kick().add_step({DEFENDER: TACKLE}, 2 + 0.5j).roll_ball(),
        [("goal", 1)],
    ),
    "struck by two": (
        LogBuilder().add_step({STRIKER: KICK, DEFENDER: KICK}, 2.5).roll_ball(),
        [("goal", 1)],
    ),
    "parried in": (LogBuilder().add_kick().add_kick(2 + 0.5j, KEEPER).roll_ball(), [("goal", 0)]),
    "punched": (
        LogBuilder(47 + 1j).add_kick().add_step({KEEPER: CATCH | 0x20}, -2).roll_ball(),
        [("save", 0)],
    ),
    "rebound": (
        LogBuilder().add_kick().add_kick(-1, KEEPER).add_kick().roll_ball(),
        [("save", 0), ("goal", 0)],
    ),
    "free kick": (
        LogBuilder(mode="free_kick_l").add_step({STRIKER: KICK}, 2.5, "play_on").roll_ball(),
        [("goal", 0)],
    ),
    "indirect free kick": (
        LogBuilder(mode="indirect_free_kick_l")
        .add_step({STRIKER: KICK}, 2.5, "play_on")
        .add_step()
        .add_catch(),
        [],
    ),
}


@pytest.mark.parametrize("name", SHOT_CASES)
def test_kick_is_classified(extract_content, name):
    builder, expected = SHOT_CASES[name]
    shots = extract_content(builder)
    assert get_rows(shots, "outcome", "touched") == expected
    assert shots.attrs["notes"] == ()


@pytest.mark.parametrize(
    ("builder", "shot_count", "cause"),
    [
        (LogBuilder().add_kick().add_step(), 0, "stopped before they ended: 1"),
        (
            LogBuilder().add_kick().add_step(velocity=0, mode="kick_off_r"),
            0,
            "stopped before they ended: 1",
        ),
        (LogBuilder(keeper=("r 5", 0)).add_kick().roll_ball(), 0, "no goalie in their half: 1"),
        (LogBuilder(keeper=(KEEPER, 0)).add_kick().roll_ball(), 1, "not declared a goalie"),
    ],
    ids=["end of the log", "half time", "no goalie", "undeclared goalie"],
)
def test_excluded_and_suspicious_shots_are_reported(extract_content, builder, shot_count, cause):
    shots = extract_content(builder)
    assert len(shots) == shot_count
    assert cause in shots.attrs["notes"][0]


def test_team_names_follow_a_change_of_sides(extract_content):
    second_half = ONE_SHOT.removeprefix("ULG5\n").replace("Reds Blues", "Blues Reds")
    assert list(extract_content(ONE_SHOT + second_half).team) == ["Reds", "Blues"]


def test_goal_width_in_the_log_overrides_the_preset(extract_content):
    narrow_goal = {"pitch.goal_width": 7.32}
    assert list(extract_content(LogBuilder().add_kick(2.4 + 1j).roll_ball()).outcome) == ["goal"]
    assert list(
        extract_content(LogBuilder().add_kick(2.4 + 1j).roll_ball(), settings=narrow_goal).outcome
    ) == ["miss"]
    shots = extract_content(
        LogBuilder(header="(server_param (goal_width 7.32))").add_kick(2.4 + 1j).roll_ball()
    )
    assert get_rows(shots, "outcome", "goal_width") == [("miss", 7.32)]
    assert soccer.predict_shots(shots).parameters.pitch.goal_width == 7.32


@pytest.mark.parametrize("extra_logs", [(), ("a.rcg",)])
def test_predict_applies_goal_width_setting_to_a_log_without_one(command, extra_logs):
    Path("a.rcg").write_text(str(LogBuilder().add_kick(2.4 + 1j).roll_ball()))
    status, _, _ = command(
        "shots", "predict", "a.rcg", *extra_logs, "--set", "pitch.goal_width=7.32", "--out", "."
    )
    assert status == 0
    assert get_rows(pd.read_csv("predictions.csv"), "outcome", "goal_width") == [("miss", 7.32)]
    prediction = soccer.predict_shots("a.rcg", settings={"pitch.goal_width": 7.32})
    assert list(prediction.shots.outcome) == ["miss"]


@pytest.mark.parametrize(
    "transform",
    [
        lambda log: log.replace("ULG5", "ULG4").replace(" 130600", ""),
        lambda log: log.replace("\n", "\r\n"),
        lambda log: "\ufeff" + log.strip(),
        lambda log: log.replace(" (v h", " 10 -3 (v h"),
        lambda log: gzip.compress(log.encode()),
        lambda log: log.replace("2.2560 0.9400", "2.2560 2.2560"),
        lambda log: log.replace("2.2560 0.9400", "0 0").replace(") 0 0x", ") -1 0x"),
    ],
    ids=["version 4", "CRLF", "BOM", "pointing", "gzip", "from version 3", "from version 2"],
)
def test_log_format_variants_give_the_same_shots(extract_content, transform):
    shots = extract_content(transform(ONE_SHOT))
    assert have_equal_shots(shots, extract_content(ONE_SHOT))
    assert get_rows(shots.round(1), "ball_x", "ball_speed", "ball_direction") == [(44, 26, -22.6)]


@pytest.mark.parametrize("header", ["ULG6\n", "JSON\n"])
def test_json_of_servers_17_and_18_is_parsed(extract_content, header):
    records = []
    for record in json.loads(read_decompressed("duels-json")):
        ((record_type, body),) = record.items()
        if record_type == "team":
            body = {"teams": [{"side": side} | body[side] for side in "lr"]}
        elif record_type not in ("show", "playmode"):
            body = {"params": body if isinstance(body, dict) else {}}
        records.append({"type": record_type} | body)
    assert have_equal_shots(
        extract_content(header + json.dumps(records)),
        extract_content(read_decompressed("duels-json")),
    )


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("name", DUEL_LOGS)
def test_truncated_log_gives_its_first_shots(extract_content, name, compress):
    content = compress(read_decompressed(name))
    all_shots, first_shots = extract_content(content), extract_content(content[: len(content) // 2])
    assert len(all_shots) / 3 < len(first_shots) < len(all_shots)
    assert have_equal_shots(first_shots, all_shots[: len(first_shots)])
    assert "truncated" in first_shots.attrs["notes"][0]


def test_truncation_never_creates_a_shot(extract_content):
    all_shots = extract_content(ONE_SHOT)
    for size in range(ONE_SHOT.index("(show 2"), len(ONE_SHOT) - 1, 3):
        assert extract_content(ONE_SHOT[:size]).empty
    assert len(all_shots) == 1


@pytest.mark.parametrize("name", DUEL_LOGS)
def test_log_is_streamed(name):
    soccer.extract_shots(LOGS / "one-shot.rcg")
    tracemalloc.start()
    soccer.extract_shots(LOGS / f"{name}.rcg.gz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(read_decompressed(name)) / 4


INVALID_LOGS = {
    "is empty": b"",
    "version 1.*rcgverconv": b"\x00\x01\x00\x02",
    "version 2.*rcgverconv": b"ULG\x02\x00\x01",
    "version 3.*rcgverconv": gzip.compress(b"ULG\x03\x00\x01"),
    "version 7": b"ULG7\n",
    "not a game log": b"ball_x,ball_y\n1,2\n",
    "Extract it": b"PK\x03\x04",
    "before its first cycle": b"ULG5\n",
    "corrupt: line 5": ONE_SHOT.replace("46.4000", "x").encode(),
    "corrupt: record 2 .*missing field 'players'": b'[{"version":"19"},{"show":{"time":1}}]',
    "corrupt: record 2 is not": b'[{"version":"19"},\n{"show":,\n{"msg":{}}]',
    "corrupt: CRC": gzip.compress(ONE_SHOT.encode())[:-8] + bytes(8),
    "a line exceeds the limit": b"ULG5\n" + b"(" * (limits.MAX_LOG_RECORD_LENGTH + 1),
}


@pytest.mark.parametrize("cause", INVALID_LOGS)
def test_invalid_log_is_rejected(extract_content, cause):
    with pytest.raises(soccer.SoccerError, match=rf"match\.rcg .*{cause}"):
        extract_content(INVALID_LOGS[cause])


@pytest.mark.parametrize("limit", ["MAX_LOGS", "MAX_LOG_BYTES", "MAX_SHOTS"])
def test_input_over_a_limit_is_rejected(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(soccer.SoccerError, match=r"exceeds? the limit"):
        soccer.extract_shots(LOGS)


@pytest.mark.parametrize(
    "content",
    [b"ULG5\n(show x)\n" + b"(msg)\n" * 50_000, gzip.compress(b"ULG5" + b"\n" * 300_000)],
    ids=["before the corrupt record is read", "gzipped"],
)
def test_oversized_log_is_rejected(monkeypatch, extract_content, content):
    monkeypatch.setattr(limits, "MAX_LOG_BYTES", 200_000)
    with pytest.raises(soccer.SoccerError, match="exceeds the limit"):
        extract_content(content)


def test_directory_gives_each_valid_log_once(tmp_path):
    (tmp_path / "day").mkdir()
    for name in ("b.rcg", "day/A.RCG", "._b.rcg", "b.rcl"):
        (tmp_path / name).write_text(ONE_SHOT.replace("Reds", name))
    (tmp_path / "incomplete.rcg").touch()
    shots = soccer.extract_shots([tmp_path, tmp_path / "b.rcg"])
    assert [Path(log).name for log in shots.log] == ["b.rcg", "A.RCG"]
    assert "incomplete.rcg is empty" in shots.attrs["notes"][0]


@pytest.mark.parametrize("copy_name", ["a.rcg", "z.rcg.gz"])
@pytest.mark.parametrize(
    "transform",
    [bytes, gzip.compress, lambda log: log.replace(b"\n", b"\r\n"), lambda log: log[:-200_000]],
    ids=["unpacked", "recompressed", "CRLF", "truncated"],
)
def test_duplicate_log_is_counted_once(tmp_path, copy_name, transform):
    original = shutil.copy(LOGS / "duels-json.rcg.gz", tmp_path)
    (tmp_path / copy_name).write_bytes(transform(read_decompressed("duels-json")))
    shots = soccer.extract_shots(tmp_path)
    assert (len(shots), shots.attrs["logs"]) == (14, 1)
    assert have_equal_shots(shots, soccer.extract_shots(original))
    (note,) = shots.attrs["notes"]
    assert "duplicates" in note


def test_logs_that_share_only_their_first_shot_are_both_counted(tmp_path):
    for team in ("Greens", "Whites"):
        second_shot = ONE_SHOT.removeprefix("ULG5\n").replace("Reds", team)
        (tmp_path / f"{team}.rcg").write_text(ONE_SHOT + second_shot)
    assert list(soccer.extract_shots(tmp_path).team) == ["Reds", "Greens", "Reds", "Whites"]


def test_extracted_csv_escapes_formulas_and_round_trips(command):
    Path("@a.rcg").write_text(ONE_SHOT.replace("Reds Blues", "=SUM(1,2) 蓝队"), "utf-8")
    status, stdout, _ = command("shots", "extract", "@a.rcg", "--out", "shots.csv", "--json")
    assert (status, json.loads(stdout)["outcomes"]) == (0, {"goal": 1, "save": 0, "miss": 0})
    (row,) = csv.DictReader(Path("shots.csv").read_text("utf-8-sig").splitlines())
    assert (row["log"], row["team"], row["keeper_team"]) == ("'@a.rcg", "'=SUM(1,2)", "蓝队")
    table, log = map(soccer.read_shots, ("shots.csv", "@a.rcg"))
    assert table.to_dict("records") == log.to_dict("records")


def test_out_replaces_only_unedited_output(command):
    arguments = ("shots", "extract", LOGS / "one-shot.rcg", "--out", "shots.csv")
    assert [command(*arguments)[0] for _ in range(2)] == [0, 0]
    Path("shots.csv").write_text("mine")
    status, _, stderr = command(*arguments)
    assert (status, Path("shots.csv").read_text()) == (2, "mine")
    assert "shots.csv was edited" in stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--out", "a.csv"), "at least one log"),
        (("none.rcg", "--out", "a.csv"), "Cannot read none.rcg"),
        ((".", "--out", "a.csv"), "no .rcg"),
        ((LOGS, "--out", "a.rcg"), "must name a .csv"),
        ((LOGS, "--out", "a.csv", "--set", "pitch.goal_wdth=7"), "pitch.goal_width"),
    ],
)
def test_invalid_extract_command_writes_nothing(command, arguments, cause):
    status, _, stderr = command("shots", "extract", *arguments)
    assert (status, list(Path().iterdir())) == (2, [])
    assert cause in stderr


def test_predict_detects_logs_by_content(command):
    shutil.copy(LOGS / "match-cuts.rcg.gz", "download")
    for logs, shot_count in ((["download"], 3), (["download", LOGS / "one-shot.rcg"], 4)):
        status, stdout, stderr = command("shots", "predict", *logs, "--json")
        assert (status, len(json.loads(stdout)["goal_probability"])) == (0, shot_count)
        assert f"touched 1 of {shot_count} shots" in stderr


def test_fit_excludes_touched_shots():
    clean = soccer.read_shots(soccer.RECORDED_SHOTS)[:150]
    mixed = pd.concat([clean.assign(touched="no"), clean[:20].assign(touched=True, outcome="goal")])
    with pytest.warns(ShotWarning, match="Excluded 20 of 170 shots"):
        fit = soccer.fit_shots(mixed, preset="robocup2d", resamples=2)
    assert fit.parameters == soccer.fit_shots(clean, preset="robocup2d", resamples=2).parameters


def test_scores_exclude_touched_shots():
    clean = soccer.read_shots(soccer.RECORDED_SHOTS)[:150]
    mixed = pd.concat([clean.assign(touched=0), clean[:20].assign(touched=1, outcome="goal")])
    with pytest.warns(ShotWarning, match="touched 20 of 170 shots"):
        prediction = soccer.predict_shots(mixed)
    assert len(prediction.goal_probability) == 170
    assert prediction.scores().equals(soccer.predict_shots(clean).scores())


def test_too_few_rows_error_mentions_excluded_shots(command):
    status, _, stderr = command("shots", "fit", LOGS, "--out", "team.toml")
    assert status == 2
    assert "without its 1 touched shot, has too few rows to fit: 71 shots" in stderr
