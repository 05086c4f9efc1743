"""The shell command that repeats the test of one run of a cell."""

import json
import shlex

from soccer.experiments.config import Experiment
from soccer.experiments.plan import HINT_PREFIX, Cell
from soccer.players.models import ROLES, Player, Strategy
from soccer.players.registry import is_builtin_random
from soccer.rules.parameters import BUILTIN_PRESETS, load_preset
from soccer.rules.validation import UNSET
from soccer.simulation.settings import find_unused_reason
from soccer.user_code.loader import format_path


def format_reproduction_hint(cell: Cell, experiment: Experiment, run: int) -> str:
    """Return a sentence with the `soccer evaluate` command for the test of `run`.

    It has only the seed and the run if a player has no spec on the command line.
    """
    shooter, keeper = (_format_player(cell.setup.get_player(role)) for role in ROLES)
    if cell.trained_setups or not shooter or not keeper:
        return f"{HINT_PREFIX}, evaluate these players with seed={experiment.seed}, run={run}."
    options = {"shooter": shooter, "keeper": keeper, "seed": experiment.seed, "run": run}
    options["episodes"] = experiment.test_episodes
    arguments = [text for name, value in options.items() for text in (f"--{name}", str(value))]
    command = shlex.join(["soccer", "evaluate", *arguments, *_list_rule_options(cell)])
    return f"{HINT_PREFIX}: {command}"


def _format_player(player: Player) -> str | None:
    """Return the spec of a built-in player or of a function in a file, or else None."""
    if not isinstance(player, Strategy):
        return "random" if is_builtin_random(player) else None
    call = player.function + player.parameter_suffix
    if not player.source:
        return call
    return f"{format_path(player.source.path)}:{call}" if player.source.path else None


def _list_rule_options(cell: Cell) -> list[str]:
    """Return the --preset and --set arguments for the rules that affect the test of `cell`."""
    preset = cell.specs["preset"]["name"]
    preset = preset if preset in BUILTIN_PRESETS else "thesis"
    arguments = [] if preset == "thesis" else ["--preset", preset]
    defaults = load_preset(preset).to_flat_dict()
    for name, value in cell.setup.parameters.to_flat_dict().items():
        is_changed = value != defaults[name] and not name.startswith("shots.")
        if is_changed and not find_unused_reason(cell.setup, name, True):
            arguments += ["--set", f"{name}={UNSET if value is None else json.dumps(value)}"]
    return arguments
