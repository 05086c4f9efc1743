"""Fit a preset to shots by least squares, with cross-validation and bootstrap intervals."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import leastsq
from scipy.special import stdtrit

from soccer import limits
from soccer.engine.rng import derive_key
from soccer.errors import SoccerError, require_count
from soccer.files import PathLike
from soccer.output_directory import OutputDirectory, compute_checksum
from soccer.players.models import Strategy
from soccer.players.registry import PlayerSpec
from soccer.rules.parameters import Parameters, Preset, save_preset
from soccer.rules.validation import Settings
from soccer.shots import reader, simulation, validation
from soccer.shots.prediction import Prediction, build_folds, get_preset_name, resolve_keeper_setup
from soccer.shots.reader import Columns
from soccer.shots.simulation import Sampling
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator
from soccer.simulation.workers import Workers

# Without a preset, the first is used unless the second fits significantly better.
CANDIDATE_PRESETS = ("robocup2d", "thesis")
MIN_SHOT_COUNT, MIN_CLASS_COUNT = 100, 10
# A refit starts one step from the estimate, of at most this fraction of each value. Starting at
# the estimate, it would stop early and underestimate the standard error.
MAX_START_STEP = 0.15
# The step varies by this fraction, so that refits to few shots reach different local minima.
START_PERTURBATION = 0.75
# The optimiser's variables are 1 + value / scale. A relative step then has a similar size for all
# values, including zero, and spans the discontinuities where a keeper changes its decision.
DIFFERENCE_STEP = 0.04
# `least_squares` would compute one more Jacobian, and its methods with bounds start BLAS threads.
# With `full_output`, a search that reaches its evaluation limit returns without a warning.
OPTIMIZER_OPTIONS = {"ftol": 1e-4, "xtol": 1e-3, "full_output": True}
MIN_SCALED_VALUE, MAX_SCALED_VALUE = 0.001, 20.0
# The relative distance within which a goal probability equals its lower bound.
LOWER_BOUND_TOLERANCE = 1e-4

type Values = dict[str, float]  # By setting name.


@dataclass(frozen=True, repr=False)
class Fit:
    """A preset fitted to recorded shots.

    Attributes:
        parameters: The fitted preset.
        estimates: For each fitted setting, its `estimate` and the bounds `low` and `high` of its
            95% bootstrap interval.
        held_out: The cross-validated prediction, in which each shot is predicted by a fit that
            excluded it.
    """

    parameters: Parameters
    estimates: pd.DataFrame
    held_out: Prediction

    def save(self, path: PathLike) -> None:
        """Write the preset as TOML and record its checksum, so that `--out` may replace it.

        Args:
            path: The file to write.
        """
        shots, brier = self.held_out.shots, self.held_out.scores()["brier"]["model"]
        comment = (
            f"Fitted to {len(shots):,} shots, starting from {Path(self.held_out.preset).name!r}.\n"
            f"Cross-validated Brier score {brier:.4f}. Estimates, with 95% bootstrap intervals:\n"
        )
        save_preset(self.parameters, path, comment + repr(self))
        path = Path(path)
        with suppress(OSError):  # Without a checksum the file is only protected from `--out`.
            OutputDirectory(path.parent).register_file(path, compute_checksum(path.read_bytes()))

    def __repr__(self) -> str:
        return self.estimates.to_string(float_format="{:.3f}".format)


def fit_shots(
    shots: reader.ShotsLike,
    keeper: PlayerSpec | None = None,
    *,
    preset: Preset | None = None,
    settings: Settings | None = None,
    resamples: int = 30,
    seed: int = 0,
    workers: int | None = None,
) -> Fit:
    """Estimate the keeper and kick parameters that minimise the Brier score on recorded shots.

    Args:
        shots: The shots, as for `predict_shots`, with the column `outcome`. Rows with `touched`
            set are excluded. At least 100 must remain, with 10 goals and 10 other outcomes.
        keeper: A built-in name, a function, a policy or a path. Default: `shots.keeper`.
        preset: The initial rules. Default: "robocup2d", or "thesis" if it fits better by two
            standard errors.
        settings: Overrides for the preset and the keeper, by setting name. They are not fitted.
        resamples: The number of bootstrap refits, at least 2.
        seed: The seed of the bootstrap.
        workers: The number of threads. Default: one per core.

    Returns:
        A `Fit` with the fitted preset, the estimates and the cross-validated prediction.
    """
    require_count("resamples", resamples, limits.MAX_RESAMPLES, minimum=2)
    keys = [int(derive_key(seed, "bootstrap", index)) for index in range(resamples)]
    pool, presets = Workers(workers), CANDIDATE_PRESETS if preset is None else (preset,)
    table = _exclude_touched(reader.read_shots(shots, preset=presets[0], settings=settings))
    table, settings = validation.resolve_goal_width(table, presets[0], settings)
    setups = [resolve_keeper_setup(keeper, candidate, settings) for candidate in presets]
    notes = [validation.ShotValidator(table, setup.parameters).run_checks() for setup in setups]
    columns, goals = reader.get_input_columns(table), reader.parse_goals(table)
    _require_sample_size(goals, reader.get_source(table))
    estimators = [Estimator(setup, columns, goals, settings) for setup in setups]
    solutions = pool.run_in_order([estimator.fit_values for estimator in estimators])
    best = 0 if len(presets) == 1 else int(_is_second_fit_better(estimators, solutions))
    values = {name: float(f"{value:.4g}") for name, value in solutions[best].items()}
    validation.emit_warnings(notes[best])
    if not values:
        raise SoccerError(
            f"settings={settings} fixes all identifiable parameters; leave one unset."
        )
    probabilities = estimators[best].cross_validate(pool)
    estimates = estimators[best].compute_intervals(values, keys, pool)
    setup, preset_name = setups[best], get_preset_name(presets[best])
    fitted = setup.parameters.changed(values | {"shots.keeper": _format_keeper_spec(keeper, setup)})
    held_out = Prediction(table, probabilities, fitted, preset_name, setup.keeper.name, notes[best])
    return Fit(fitted, estimates, held_out)


class Estimator:
    """The least-squares problem of one setup and one set of shots.

    Attributes:
        fixed_names: The settings that must keep their values.
        scales: The typical magnitude of each setting that the optimiser varies.
        initial_values: The starting point for those settings.
        search_sampling: Low trial counts, which are sufficient for the optimiser.
    """

    def __init__(self, setup: Setup, columns: Columns, goals: np.ndarray, fixed: Settings) -> None:
        self.setup, self.columns, self.goals, self.fixed_names = setup, columns, goals, set(fixed)
        direction_count = 4 if "ball_direction" in columns else 16
        heading_count = 1 if "keeper_heading" in columns else 2
        # One draw for a deterministic keeper also skips the probe in each function evaluation.
        draw_count = 16 if simulation.is_stochastic(Simulator(setup)) else 1
        self.search_sampling = Sampling(direction_count // heading_count, draw_count)
        scales = self._select_scales()
        start = self._compute_initial_values(scales)
        self.scales = {name: scales[name] for name in self._find_identifiable_names(start)}
        self.initial_values = {name: start[name] for name in self.scales}

    def predict_goals(self, values: Values, columns: Columns, sampling: Sampling) -> np.ndarray:
        """Return the goal probabilities of `columns` with `values` applied to the setup."""
        return simulation.compute_goal_probabilities(
            columns, simulation.apply_settings(self.setup, values), sampling
        )

    def fit_values(self, weights: np.ndarray | None = None, start: Values | None = None) -> Values:
        """Return the values with the lowest Brier score, counting each shot `weights` times."""
        weights = np.ones(len(self.goals)) if weights is None else weights
        rows, start = weights > 0, start or self.initial_values
        columns, weights = simulation.select_rows(self.columns, rows), weights[rows]
        measured, factors = self._measure_kick(columns, weights), np.sqrt(weights)
        if not self.scales:
            return measured
        jacobian, jacobian_point = np.empty(0), np.full(len(self.scales), np.inf)

        @lru_cache(maxsize=1)  # The Jacobian is requested at the point of the latest residuals.
        def predict_at(*point: float) -> np.ndarray:
            values = self._decode_point(np.array(point)) | measured
            return self.predict_goals(values, columns, self.search_sampling)

        def compute_residuals(point: np.ndarray) -> np.ndarray:
            return factors * (predict_at(*point) - self.goals[rows])

        def get_jacobian(point: np.ndarray) -> np.ndarray:
            nonlocal jacobian, jacobian_point
            # A Jacobian is the mean slope over one step, so it is reused within that distance.
            if (np.abs(point - jacobian_point) >= DIFFERENCE_STEP * np.abs(point)).any():
                jacobian = self._compute_jacobian(point, measured, columns, predict_at(*point))
                jacobian_point = point.copy()
            return factors[:, None] * jacobian

        point = self._encode_values(start)
        options = OPTIMIZER_OPTIONS | {"Dfun": get_jacobian, "diag": np.ones(len(point))}
        with np.errstate(over="ignore", invalid="ignore"):  # The unused covariance may overflow.
            return self._decode_point(leastsq(compute_residuals, point, **options)[0]) | measured

    def cross_validate(self, pool: Workers) -> np.ndarray:
        """Return each shot's goal probability from a fit to the other folds."""
        folds, probabilities = build_folds(self.goals), np.empty(len(self.goals))

        def predict_fold(held_out: np.ndarray) -> None:
            # The fit starts from the preset, because the full solution depends on these shots.
            values = self.fit_values(np.where(held_out, 0.0, 1.0))
            columns = simulation.select_rows(self.columns, held_out)
            probabilities[held_out] = self.predict_goals(values, columns, Sampling())

        pool.run_in_order([partial(predict_fold, held_out) for held_out in folds])
        return probabilities

    def compute_intervals(self, values: Values, keys: list[int], pool: Workers) -> pd.DataFrame:
        """Return `values` with 95% intervals, from one bootstrap refit for each seed in `keys`."""
        point = self._encode_values(values)
        probabilities = self.predict_goals(values, self.columns, self.search_sampling)
        jacobian = self._compute_jacobian(point, values, self.columns, probabilities)

        def fit_resample(key: int) -> Values:
            # NumPy guarantees a stable stream across versions only for the raw bits.
            row_count, draw_bits = len(self.goals), np.random.PCG64(key).random_raw
            indices = (draw_bits(row_count) % np.uint64(row_count)).astype(int)
            # One Gauss-Newton step with the shared Jacobian saves about half of the iterations.
            rows, errors = jacobian[indices], (self.goals - probabilities)[indices]
            step = np.linalg.lstsq(rows.T @ rows, rows.T @ errors)[0]
            # A value without a gradient moves too, or else its interval would have no width.
            max_step = MAX_START_STEP * (point - 1)
            step = np.where(rows.any(axis=0), step, max_step).clip(-max_step, max_step)
            signs = (-1.0) ** (draw_bits(len(step)) % 2)
            start = self._decode_point(point + step * (1 + START_PERTURBATION * signs))
            return self.fit_values(np.bincount(indices, minlength=row_count), start)

        # A few dozen resamples can estimate a standard error, but not the 2.5th percentile.
        error = pd.DataFrame(pool.run_in_order([partial(fit_resample, key) for key in keys])).std()
        estimate, margin = pd.Series(values), stdtrit(len(keys) - 1, 0.975) * error
        low = (estimate - margin).clip(lower=0)
        return pd.DataFrame({"estimate": estimate, "low": low, "high": estimate + margin})

    def _encode_values(self, values: Values) -> np.ndarray:
        return np.array([1 + values[name] / scale for name, scale in self.scales.items()])

    def _decode_point(self, point: np.ndarray) -> Values:
        values = np.abs(point - 1).clip(MIN_SCALED_VALUE, MAX_SCALED_VALUE) * [
            *self.scales.values()
        ]
        return dict(zip(self.scales, values.tolist(), strict=True))

    def _compute_jacobian(
        self, point: np.ndarray, measured: Values, columns: Columns, probabilities: np.ndarray
    ) -> np.ndarray:
        """Return the forward differences of `probabilities`, the predictions at `point`.

        Most rows are not simulated: their keeper reaches the ball with time to spare, so their
        probability remains at its lower bound.
        """

        def build_setup(point: np.ndarray) -> Setup:
            return simulation.apply_settings(self.setup, measured | self._decode_point(point))

        bounds = simulation.compute_lower_bounds(columns, build_setup(point).parameters)
        is_active = np.abs(probabilities - bounds) >= LOWER_BOUND_TOLERANCE * bounds
        active_columns = simulation.select_rows(columns, is_active)
        jacobian = np.empty((len(probabilities), len(point)))
        for index, step in enumerate(np.diag(DIFFERENCE_STEP * point)):
            setup = build_setup(point + step)
            shifted = simulation.compute_lower_bounds(columns, setup.parameters)
            shifted[is_active] = simulation.compute_goal_probabilities(
                active_columns, setup, self.search_sampling
            )
            jacobian[:, index] = (shifted - probabilities) / step[index]
        return jacobian

    def _select_scales(self) -> Values:
        """Return the scale of each setting that is not fixed and that the columns allow to fit."""
        keeper, excluded_names = self.setup.parameters.keeper, set(self.fixed_names)
        scales = {
            "keeper.speed": keeper.speed,
            "keeper.capture_radius": keeper.capture_radius,
            "keeper.reach_spread": keeper.capture_radius / 4,
            "keeper.turn_time": 0.2,
            "keeper.reaction_time": 0.15,
        }
        if "keeper_heading" in self.columns:
            scales["keeper.blind_time"] = 0.15
        if "ball_direction" in self.columns:
            scales["ball.drift"] = 1.5
        else:
            scales["shooter.kick_noise"] = 1.5
            scales["shots.aim_depth"] = self.setup.parameters.pitch.post / 10
        if keeper.acceleration > 0:
            scales["keeper.acceleration"] = keeper.acceleration
            if keeper.turn_time == 0:  # An omnidirectional drive is known, and is not fitted.
                excluded_names |= {"keeper.turn_time", "keeper.blind_time"}
        return {name: scale for name, scale in scales.items() if name not in excluded_names}

    def _compute_initial_values(self, scales: Values) -> Values:
        """Return the preset's values, moved away from zero, where a spread has no gradient."""
        values = self.setup.parameters.to_flat_dict()
        if values["keeper.acceleration"] > 0 and self.columns.keys() >= {*reader.VELOCITY}:
            # A maximum speed that the keeper never reaches has no gradient either.
            speeds = np.hypot(self.columns["keeper_vx"], self.columns["keeper_vy"])
            values["keeper.speed"] = min(values["keeper.speed"], np.quantile(speeds, 0.99))
        return {
            name: float(np.clip(values[name] or scale, scale / 4, scale * 10))
            for name, scale in scales.items()
        }

    def _find_identifiable_names(self, values: Values) -> list[str]:
        """Return the names in `values` for which doubling the value changes any probability."""
        predict = partial(self.predict_goals, columns=self.columns, sampling=self.search_sampling)
        probabilities = predict(values)
        return [
            name
            for name, value in values.items()
            if np.abs(predict(values | {name: 2 * value}) - probabilities).max() > 1e-6
        ]

    def _measure_kick(self, columns: Columns, weights: np.ndarray) -> Values:
        """Return the kick parameters that `columns` determine without optimisation."""
        values = {}
        if "ball_speed" in columns:
            values["ball.speed"] = np.average(columns["ball_speed"], weights=weights)
        if "aim_y" in columns and "ball_direction" in columns:
            aim = simulation.compute_aim_bearing(columns, self.setup.parameters)
            errors = np.degrees(simulation.wrap_angle(np.radians(columns["ball_direction"]) - aim))
            values["shooter.kick_noise"] = min(np.average(errors**2, weights=weights) ** 0.5, 90)
        return {name: float(values[name]) for name in values if name not in self.fixed_names}


def _is_second_fit_better(estimators: list[Estimator], solutions: list[Values]) -> bool:
    """Return whether the second Brier score is lower by more than two paired standard errors."""
    first, second = (
        (estimator.predict_goals(values, estimator.columns, Sampling()) - estimator.goals) ** 2
        for estimator, values in zip(estimators, solutions, strict=True)
    )
    return (first - second).mean() > 2 * (first - second).std() / len(first) ** 0.5


def _exclude_touched(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the shots that a third player touched, which carry no information on the keeper."""
    if "touched" not in table or not (count := int(table["touched"].sum())):
        return table
    note = f"Excluded {count:,} of {len(table):,} shots, because another player touched them."
    source = f"{reader.get_source(table)}, without its {count:,} touched shot{'s' * (count > 1)},"
    untouched = table[table["touched"] == 0]
    untouched.attrs = table.attrs | {"notes": (*reader.get_notes(table), note), "file": source}
    return untouched


def _require_sample_size(goals: np.ndarray, source: str) -> None:
    shot_count, goal_count = len(goals), int(goals.sum())
    if not MIN_SHOT_COUNT <= shot_count <= limits.MAX_FITTED_SHOTS:
        raise SoccerError(
            f"{source} has too {'few' if shot_count < MIN_SHOT_COUNT else 'many'} rows to fit: "
            f"{shot_count:,} shots; expected {MIN_SHOT_COUNT} to {limits.MAX_FITTED_SHOTS:,}."
        )
    if min(goal_count, shot_count - goal_count) < MIN_CLASS_COUNT:
        raise SoccerError(
            f"{source} has {goal_count or 'no'} goals in {shot_count:,} shots. A fit needs "
            f"at least {MIN_CLASS_COUNT} goals and {MIN_CLASS_COUNT} shots that did not score."
        )


def _format_keeper_spec(keeper: PlayerSpec | None, setup: Setup) -> str:
    """Return a value for `shots.keeper` that loads the same keeper from any working directory."""
    spec = setup.parameters.shots.keeper if keeper is None else keeper
    name = str(spec).strip() if isinstance(spec, str | Path) else setup.keeper.name
    if isinstance(setup.keeper, Strategy):
        defaults, values = setup.keeper.get_defaults(), setup.keeper.parameters
        arguments = [f"{key}={values[key]!r}" for key in values if values[key] != defaults[key]]
        name = re.sub(r"\s*\([^/\\:]*\)$", "", name)
        name += f"({', '.join(arguments)})" if arguments else ""
    return str(Path.cwd() / name) if re.search(r"(?i)\.py(:|\(|$)|\.json$", name) else name
