"""The world model, on recorded messages, against the trainer's view of the same cycles."""

import re
from math import radians

import numpy as np
import pandas as pd
import pytest
from server_transcripts import read_sessions

from soccer.server.client import parse_true_state
from soccer.server.physics import NO_COMMAND, Command
from soccer.server.sight import WorldModel

# The standard deviation of a distance that is rounded in steps of 10%, per metre.
RANGE_ERROR = 0.1 / 12**0.5


def parse_command(text):
    if not (match := re.match(r"\((kick|dash|turn) (?:([\d.]+) )?([-\d.]+)\)", text)):
        return NO_COMMAND
    name, power, angle = match.groups()
    return Command(name, -radians(float(angle)), power and float(power) / 100)


def generate_estimates(session, client, is_keeper, goal_side):
    """Yield the estimated and the true state of the player `client` in each cycle of play."""
    model, inboxes, is_playing = WorldModel(is_keeper, goal_side), {0: [], client: []}, False
    for index, direction, text in session:
        if direction == "<" and index in inboxes:
            inboxes[index].append(text)
        elif index == 0:  # Only the first cycle of an episode restores the stamina of both.
            is_playing = text == "(recover)" or (is_playing and text == "(done)")
        if (index, direction) == (client, ">") and text.endswith("(done)"):
            model.read_messages(inboxes[client])
            truth = parse_true_state(inboxes[0], goal_side)
            if is_playing and truth and not truth.events:
                yield model.state, truth
            model.steer_view(parse_command(text))
            inboxes = {0: [], client: []}


def measure_errors(transcript, client, is_keeper):
    rows = []
    for session in read_sessions(transcript):
        goal_side = "l" if any("penalty_onfield_l" in text for _, _, text in session) else "r"
        for estimate, truth in generate_estimates(session, client, is_keeper, goal_side):
            own, other = ("keeper", "shooter") if is_keeper else ("shooter", "keeper")
            player, row = getattr(truth, own), {"goal_side": goal_side}
            row["own"] = abs(getattr(estimate, own).position - player.position)
            row["facing"] = abs(np.angle(getattr(estimate, own).facing / player.facing, deg=True))
            row["ball_velocity"] = abs(estimate.ball.velocity - truth.ball.velocity)
            for column, name in (("ball", "ball"), ("opponent", other)):
                position = getattr(truth, name).position
                row[column] = abs(getattr(estimate, name).position - position)
                row[f"{column}_distance"] = abs(position - player.position)
            rows.append(row)
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    ("transcript", "client", "is_keeper", "goal_sides"),
    [
        ("goalie", 1, False, {"r"}),
        ("penalties", 1, False, {"l", "r"}),
        ("penalties", 2, True, {"l", "r"}),
        ("taker", 1, True, {"l", "r"}),
    ],
)
def test_estimate_is_as_precise_as_one_observation(transcript, client, is_keeper, goal_sides):
    errors = measure_errors(transcript, client, is_keeper)
    assert set(errors.goal_side) == goal_sides
    for _, rows in errors.groupby("goal_side"):
        assert len(rows) > 15
        # One flag at 30 m gives a position to 0.17 m, and directions are rounded to 1 degree.
        assert rows.own.mean() < 0.17
        assert rows.facing.median() < 1
        assert rows.ball_velocity.median() < 0.1
        for name in ["ball"] if is_keeper else ["ball", "opponent"]:
            assert rows[name].mean() < RANGE_ERROR * rows[f"{name}_distance"].mean() + 0.17


SENSE_BODY = "(sense_body 1 (view_mode high narrow) (speed 0 0) (head_angle {}) (collision none))"


@pytest.mark.parametrize(("is_keeper", "neck_angle"), [(True, 20), (False, -15)])
def test_keeper_watches_ball_and_shooter_watches_keeper(is_keeper, neck_angle):
    model = WorldModel(is_keeper, "r")
    see = '(see 1 ((f r 0) 57.4 0) ((b) 2 20 0 0) ((p "Team" 1) 10 -15 0 0 0 0) ((l r) 52.5 90))'
    model.read_messages([SENSE_BODY.format(0), see])
    assert model.steer_view(NO_COMMAND) == f"(turn_neck {neck_angle})"
    # The neck compensates for a turn of the body, here 30 degrees to the server's left.
    assert model.steer_view(Command("turn", radians(30))) == "(turn_neck 30)"


def test_lost_ball_is_searched_in_all_directions():
    model, neck_angle, neck_angles = WorldModel(True, "r"), 0, set()
    for _ in range(3):
        model.read_messages([SENSE_BODY.format(neck_angle), "(see 1 ((l r) 52.5 90))"])
        commands = model.steer_view(NO_COMMAND)
        assert model.is_searching
        assert "(change_view wide)" in commands
        neck_angle += sum(map(int, re.findall(r"turn_neck (-?\d+)", commands)))
        neck_angles.add(neck_angle)
    assert neck_angles == {-90, 0, 90}
