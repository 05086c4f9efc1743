"""Predict recorded shots, and score the predictions against a logistic regression baseline."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit

from soccer.errors import SoccerError
from soccer.players.registry import PlayerSpec
from soccer.rules.parameters import Parameters, Preset, load_preset
from soccer.rules.validation import Settings
from soccer.shots import reader, simulation, validation
from soccer.simulation.evaluation import resolve_fixed_setup
from soccer.simulation.setup import Setup
from soccer.trust_store import require_trusted_keeper

FOLD_COUNT = 5


@dataclass(frozen=True, repr=False)
class Prediction:
    """The goal probabilities of a table of shots.

    Attributes:
        shots: The table, as `read_shots` returns it.
        goal_probability: The probability of a goal for each row of `shots`.
        parameters: The rules of the simulation.
        preset: The name of the preset, or "custom" for a `Parameters` object.
        keeper: The name of the keeper.
        notes: Warnings about excluded and suspicious rows.
    """

    shots: pd.DataFrame
    goal_probability: np.ndarray
    parameters: Parameters
    preset: str
    keeper: str
    notes: tuple[str, ...] = ()

    @property
    def goals(self) -> np.ndarray:
        """Return whether each shot scored, according to the column `outcome`."""
        return reader.parse_goals(self.shots)

    @property
    def normalized_shots(self) -> pd.DataFrame:
        """Return `shots` with every shot rotated to attack the goal at +x."""
        return self.shots.assign(**reader.get_input_columns(self.shots))

    def drop_touched(self) -> Prediction:
        """Return the prediction without the shots that a third player touched."""
        if "touched" not in self.shots or (mask := self.shots["touched"].to_numpy() == 0).all():
            return self
        if not mask.any():
            raise SoccerError("Every shot has touched=1, but scores need shots with touched=0.")
        return replace(self, shots=self.shots[mask], goal_probability=self.goal_probability[mask])

    @cached_property
    def predictor_probabilities(self) -> dict[str, np.ndarray]:
        """Return the probabilities of the "model" and, if cross-validation allows, "baseline"."""
        probabilities, goals = {"model": self.goal_probability}, self.drop_touched().goals
        if min(goals.sum(), (~goals).sum()) >= FOLD_COUNT:
            features = _build_features(reader.get_input_columns(self.shots), self.parameters)
            probabilities["baseline"] = _predict_baseline(features, self.goals)
        return probabilities

    def scores(self) -> pd.DataFrame:
        """Score the probabilities against the column `outcome`.

        Shots with `touched` set are excluded, because the model has no third player.

        Returns:
            A table with the row "model" and, given five goals and five other shots, the row
            "baseline" for a cross-validated logistic regression. Its columns are `brier`, its
            standard error `brier_error`, `accuracy`, and the mean probability `goal_rate`.
        """
        untouched, rows = self.drop_touched(), {}
        for name, probabilities in untouched.predictor_probabilities.items():
            errors = (probabilities - untouched.goals) ** 2
            rows[name] = {
                "brier": errors.mean(),
                "brier_error": errors.std() / np.sqrt(max(len(errors) - 1, 1)),
                "accuracy": np.mean((probabilities > 0.5) == untouched.goals),
                "goal_rate": probabilities.mean(),
            }
        return pd.DataFrame.from_dict(rows, orient="index")

    def __repr__(self) -> str:
        shot_count, rate = len(self.shots), self.goal_probability.mean()
        return f"<Prediction of {shot_count:,} shots against {self.keeper}: goal rate {rate:.3f}>"


def predict_shots(
    shots: reader.ShotsLike,
    keeper: PlayerSpec | None = None,
    *,
    preset: Preset | None = None,
    settings: Settings | None = None,
) -> Prediction:
    """Compute the goal probability of each shot by simulating it against a keeper.

    Args:
        shots: The path of a CSV file, a game log or a directory of logs, a DataFrame, or a
            mapping from column names to values. Units are metres, m/s and degrees. A column
            `goal_width` replaces the preset's `pitch.goal_width`.
        keeper: A built-in name, a function, a policy or a path. Default: `shots.keeper`.
        preset: A preset name, a .toml path or `Parameters`. Default: "robocup2d", for any keeper.
        settings: Overrides for the preset and the keeper, by setting name.

    Returns:
        A `Prediction`. Each of its `notes` is also issued as a warning.
    """
    preset = reader.DEFAULT_PRESET if preset is None else preset
    table = reader.read_shots(shots, preset=preset, settings=settings)
    table, settings = validation.resolve_goal_width(table, preset, settings)
    setup = resolve_keeper_setup(keeper, preset, settings)
    notes = validation.ShotValidator(table, setup.parameters).run_checks()
    validation.emit_warnings(notes)
    probabilities = simulation.compute_goal_probabilities(
        reader.get_input_columns(table), setup, simulation.Sampling()
    )
    preset_name = get_preset_name(preset)
    return Prediction(table, probabilities, setup.parameters, preset_name, setup.keeper.name, notes)


def drop_invalid_outcomes(prediction: Prediction) -> Prediction:
    """Return `prediction`, with an invalid column `outcome` replaced by a note."""
    try:
        if "outcome" in prediction.shots:
            prediction.scores()
    except SoccerError as error:
        shots, notes = prediction.shots, (*prediction.notes, f"Not scored: {error}")
        return replace(prediction, shots=shots.drop(columns="outcome"), notes=notes)
    return prediction


def resolve_keeper_setup(keeper: PlayerSpec | None, preset: Preset, settings: Settings) -> Setup:
    """Return the setup for `keeper`, by default `shots.keeper`. `settings` must be flat."""
    if keeper is None:
        keeper = settings.get("shots.keeper", load_preset(preset).shots.keeper)
        require_trusted_keeper(keeper)
    return resolve_fixed_setup("random", keeper, preset, settings)  # The shooter is never called.


def get_preset_name(preset: Preset) -> str:
    return "custom" if isinstance(preset, Parameters) else str(preset)


def build_folds(goals: np.ndarray) -> list[np.ndarray]:
    """Return the mask of the held-out shots of each fold, stratified by outcome."""
    fold_indices = np.empty(len(goals), int)
    fold_indices[np.argsort(goals, kind="stable")] = np.arange(len(goals)) % FOLD_COUNT
    return [fold_indices == index for index in range(FOLD_COUNT)]


def _predict_baseline(features: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """Return the goal probabilities of a cross-validated logistic regression on `features`."""
    # The features are standardised, so that one penalty suits all of them on any pitch.
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9)
    features = np.column_stack([np.ones(len(goals)), features])
    probabilities = np.empty(len(goals))
    for held_out in build_folds(goals):
        weights = _fit_logistic_regression(features[~held_out], goals[~held_out])
        probabilities[held_out] = expit(features[held_out] @ weights)
    return probabilities


def _build_features(columns: reader.Columns, parameters: Parameters) -> np.ndarray:
    """Return the baseline's features: the shot's geometry, and the keeper relative to its path."""
    goal_x = parameters.pitch.half_length
    right, left = simulation.compute_post_bearings(columns, parameters)
    if "ball_direction" in columns:
        direction = simulation.wrap_angle(np.radians(columns["ball_direction"]))
    else:
        direction = simulation.compute_bearing(columns, goal_x, columns["aim_y"])
    x, y = columns["keeper_x"] - columns["ball_x"], columns["keeper_y"] - columns["ball_y"]
    distance, angle = np.hypot(x, y), np.abs(simulation.wrap_angle(np.arctan2(y, x) - direction))
    goal_distance = np.hypot(goal_x - columns["ball_x"], columns["ball_y"])
    is_on_target = (right < direction) & (direction < left)
    features = [goal_distance, left - right, is_on_target]
    features += [distance, angle, distance * np.sin(angle)]
    if "keeper_heading" in columns:
        features.append(np.cos(np.radians(columns["keeper_heading"]) - direction))
    if columns.keys() >= {*reader.VELOCITY}:
        vx, vy = columns["keeper_vx"], columns["keeper_vy"]
        cos, sin = np.cos(direction), np.sin(direction)
        speed_toward_path = (vx * sin - vy * cos) * np.sign(y * cos - x * sin)
        features += [speed_toward_path, vx * cos + vy * sin]
    if "ball_speed" in columns:
        features.append(columns["ball_speed"])
    return np.column_stack(features)


def _fit_logistic_regression(features: np.ndarray, goals: np.ndarray) -> np.ndarray:
    from scipy.optimize import minimize  # Slow to import, and not needed without scores.

    signed_features = features * np.where(goals, 1, -1)[:, None]

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signed_features @ weights
        # Without the ridge penalty, a few dozen shots would be fitted perfectly.
        penalised = np.append(0, weights[1:])
        loss = penalised @ penalised / 2 - log_expit(margins).sum()
        return loss / len(goals), (penalised - expit(-margins) @ signed_features) / len(goals)

    return minimize(compute_loss_and_gradient, np.zeros(features.shape[1]), jac=True).x
