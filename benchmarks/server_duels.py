"""Compare predicted and real outcomes of the 4,000 duels recorded in rcssserver.

    python benchmarks/server_duels.py            the shipped `robocup2d` and `goalie`
    python benchmarks/server_duels.py fit        refit them to all duels
    python benchmarks/server_duels.py validate   cross-validate, with whole groups held out
    python benchmarks/server_duels.py ablate     disable each effect in turn

Each duel is simulated from its recorded ball position and shooter rule, against the model's keeper.
"""

import math
import sys

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import soccer
from soccer.engine.episode import reset_episode, step_episode
from soccer.engine.rng import draw_uniform
from soccer.engine.state import GOAL, KEEPER, PLAYING, TACKLE, Move, unpack_context
from soccer.jit.decorators import kernel
from soccer.shots.reader import get_input_columns, parse_goals
from soccer.shots.simulation import Sampling, compute_goal_probabilities
from soccer.simulation.settings import resolve_settings
from soccer.simulation.simulator import Simulator

DUELS = pd.read_csv(soccer.RECORDED_SHOTS.with_name("rcssserver-duels.csv.gz"))
SHOTS = soccer.read_shots(soccer.RECORDED_SHOTS)
DISTANCE_BINS = pd.cut(DUELS.rule_distance, [3, 8, 12, 17, 25], include_lowest=True, precision=0)
GROUPS = DUELS.groupby(["rule_style", DISTANCE_BINS])
# Each fold holds out three groups, of different styles and distances.
FOLDS = (GROUPS.ngroup() + GROUPS.ngroup() // 4).to_numpy() % 4
# These are round numbers, so that no fold is initialized with values that were fitted to it.
INITIAL_VALUES = {
    "keeper.speed": 9.0,
    "keeper.capture_radius": 1.2,
    "keeper.reach_spread": 0.2,
    "keeper.turn_time": 0.2,
    "keeper.reaction_time": 0.1,
    "keeper.blind_time": 0.1,
    "ball.drift": 1.5,
    "goalie.lunge": 0.6,
    "goalie.doubt": 0.5,
    "goalie.slack": 0.1,
}
ABLATIONS = [
    {"goalie.slack": 0},
    {"goalie.lunge": 0},
    {"goalie.doubt": 0},
    {"goalie.wide_angle": 0},
    {"keeper.look_interval": 0},
    {"ball.carry": 0},
    {"shooter.turn_loss": 0},
    {"start.pivot": 0},
]


@kernel
def count_outcomes(address, shooter_rules, repeat_count, counts):
    """Simulate each row of `shooter_rules` `repeat_count` times, and add the outcomes to `counts`.

    A row holds the ball's initial x and y, the shooting distance and the dribble angle.
    """
    context, states = unpack_context(address)
    start, state = context.rules.start, states[0]
    start.ball_x.span = start.ball_y.span = 0.0
    for row in range(len(shooter_rules)):
        start.ball_x.low, start.ball_y.low = shooter_rules[row, 0], shooter_rules[row, 1]
        for repeat in range(repeat_count):
            reset_episode(context.rules, state, np.uint64(0), row * repeat_count + repeat)
            while state.outcome == PLAYING:
                move = Move(0.0, shooter_rules[row, 3], 0.0)
                if math.hypot(52.5 - state.ball.x, state.ball.y) <= shooter_rules[row, 2]:
                    move = Move(1.0, 0.0, 7.01)
                elif math.isnan(move.aim):  # NaN stands for a random angle at every dribble.
                    move = Move(0.0, 90 * draw_uniform(state.start_stream) - 45, 0.0)
                step_episode(context, state, move, KEEPER)
            counts[row, state.outcome] += 1


def build_setup(settings):
    return resolve_settings("dribble", "goalie", "robocup2d", settings)


def predict_outcomes(duels, settings, repeat_count=100):
    """Return each duel's probabilities of a goal and of a tackle."""
    columns = ["start_ball_x", "start_ball_y", "rule_distance", "rule_angle"]
    shooter_rules = np.ascontiguousarray(duels[columns].to_numpy())
    simulator, counts = Simulator(build_setup(settings)), np.zeros((len(duels), 5))
    count_outcomes(simulator.address, shooter_rules, repeat_count, counts)
    return counts[:, [GOAL, TACKLE]] / repeat_count


def get_real_outcomes(duels):
    return np.column_stack([duels.outcome == "goal", duels.outcome == "tackle"])


def compute_shot_residuals(settings, direction_count=64):
    sampling = Sampling(direction_count)
    return compute_goal_probabilities(
        get_input_columns(SHOTS), build_setup(settings), sampling
    ) - parse_goals(SHOTS)


def fit_settings(duels):
    """Return the settings that minimize the squared error over `duels` and the standing shots."""

    def build_settings(scales):
        pairs = zip(INITIAL_VALUES.items(), scales, strict=True)
        return {name: abs(scale) * value for (name, value), scale in pairs}

    groups = [duels.rule_style, duels.rule_distance // 2]

    def compute_residuals(scales):
        settings = build_settings(scales)
        probabilities = predict_outcomes(duels, settings, 12)
        residuals = pd.DataFrame(probabilities - get_real_outcomes(duels), duels.index)
        # A bias of a whole group of shooters has more weight, because it does not average out.
        group_bias = 3 * residuals.groupby(groups).transform("mean")
        shot_residuals = 3 * compute_shot_residuals(settings, 4)
        return np.concatenate([residuals, group_bias, shot_residuals], axis=None)

    options = {"method": "lm", "x_scale": 1.0, "diff_step": 0.1, "ftol": 1e-3, "xtol": 1e-2}
    solution = least_squares(compute_residuals, np.ones(len(INITIAL_VALUES)), **options)
    return build_settings(solution.x)


def aggregate_groups(probabilities):
    """Return the predicted and real rates in percent, by shooter style and distance."""
    rates = 100 * np.hstack([probabilities, get_real_outcomes(DUELS)])
    table = pd.DataFrame(rates, columns=["goal", "tackle", "real goal", "real tackle"])
    table = table.groupby([DUELS.rule_style, DISTANCE_BINS]).mean().assign(duels=GROUPS.size())
    return table[["duels", "goal", "real goal", "tackle", "real tackle"]]


def format_summary(probabilities):
    table = aggregate_groups(probabilities)
    brier = ((probabilities - get_real_outcomes(DUELS)) ** 2).mean(axis=0)
    goal, tackle = (
        (table[outcome] - table[f"real {outcome}"]).abs().mean() for outcome in ("goal", "tackle")
    )
    return f"mean error {goal:.1f} and {tackle:.1f} points, Brier {brier[0]:.4f} and {brier[1]:.4f}"


def print_report(probabilities):
    table = aggregate_groups(probabilities).round(1)
    print(table, f"\nGoals and tackles: {format_summary(probabilities)}")
    variances = pd.DataFrame(probabilities * (1 - probabilities)).groupby(GROUPS.ngroup())
    noise = 100 * np.sqrt(2 / np.pi * variances.sum() / variances.count() ** 2).mean()
    print(f"Sampling noise alone gives mean errors of {noise[0]:.1f} and {noise[1]:.1f} points.")


def main(task="shipped"):
    if task == "validate":
        probabilities = np.empty((len(DUELS), 2))
        for fold in range(4):
            settings = fit_settings(DUELS[fold != FOLDS])
            probabilities[fold == FOLDS] = predict_outcomes(DUELS[fold == FOLDS], settings)
        print_report(probabilities)
    elif task == "ablate":
        for settings in [{}, *ABLATIONS]:
            print(settings or "all", format_summary(predict_outcomes(DUELS, settings)), flush=True)
    else:
        settings = fit_settings(DUELS) if task == "fit" else {}
        print(*(f"{name} = {value:.3f}" for name, value in settings.items()), sep="\n")
        print_report(predict_outcomes(DUELS, settings))
        print(f"Standing shots: Brier {np.mean(compute_shot_residuals(settings) ** 2):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
