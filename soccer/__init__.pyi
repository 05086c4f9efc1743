"""The public names. `__init__.py` imports each on first use, and type checkers read them here."""

from . import figures
from .analysis.best_response import best_found
from .analysis.equilibrium import Equilibrium, equilibrium, solve_matrix_game
from .analysis.exploitability import Ladder, exploit, exploitability
from .analysis.parameter_search import Tuning, tune
from .engine.episode import Outcome
from .engine.view import View
from .errors import SoccerError, StrategyError
from .experiments.config import Experiment, load_experiment, thesis
from .experiments.results import Results
from .experiments.runner import run, trust
from .experiments.statistics import holm, mean_interval, paired_difference
from .export.header import export_policy
from .learning.agent import Agent, Step
from .learning.finite_mdp import Solution, Task, grid_world, solve
from .learning.trainer import Training, train
from .players.models import Mixture, Policy
from .players.registry import mix, save_player, variant
from .players.serialization import load_player
from .report.writing import write_report
from .rules.parameters import Parameters, load_preset, save_preset
from .server.match import ServerMatch, play_in_server
from .shots.estimation import Fit, fit_shots
from .shots.prediction import Prediction, predict_shots
from .shots.reader import RECORDED_SHOTS, read_shots
from .shots.shot_detector import extract_shots
from .simulation.evaluation import Evaluation, evaluate
from .simulation.replay import Replay, replay

__all__ = [
    "RECORDED_SHOTS",
    "Agent",
    "Equilibrium",
    "Evaluation",
    "Experiment",
    "Fit",
    "Ladder",
    "Mixture",
    "Outcome",
    "Parameters",
    "Policy",
    "Prediction",
    "Replay",
    "Results",
    "ServerMatch",
    "SoccerError",
    "Solution",
    "Step",
    "StrategyError",
    "Task",
    "Training",
    "Tuning",
    "View",
    "best_found",
    "equilibrium",
    "evaluate",
    "exploit",
    "exploitability",
    "export_policy",
    "extract_shots",
    "figures",
    "fit_shots",
    "grid_world",
    "holm",
    "load_experiment",
    "load_player",
    "load_preset",
    "mean_interval",
    "mix",
    "paired_difference",
    "play_in_server",
    "predict_shots",
    "read_shots",
    "replay",
    "run",
    "save_player",
    "save_preset",
    "solve",
    "solve_matrix_game",
    "thesis",
    "train",
    "trust",
    "tune",
    "variant",
    "write_report",
]
