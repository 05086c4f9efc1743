"""Short text tables of each result type, for the terminal and for notebooks."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from soccer.errors import SoccerError

if TYPE_CHECKING:
    from pandas import DataFrame

    import soccer
    from soccer.players.models import Role

MAX_ROW_COUNT, MAX_RANKING_ROW_COUNT, MAX_OPPONENT_COUNT = 30, 100, 8


class Summary(NamedTuple):
    """A table of strings, with the notes that follow it."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]


def summarize_evaluation(result: soccer.Evaluation) -> Summary:
    """Return the count and the percentage of each outcome."""
    counts, total = result.outcomes.items(), result.episodes
    rows = [(name, f"{count:,}", _format_percent(count / total)) for name, count in counts]
    low, high = result.interval()
    note = f"Goal rate {result.goal_rate:.2%} (95% Wilson interval {low:.2%} to {high:.2%})."
    return Summary(("outcome", "episodes", "share"), rows, [note])


def summarize_results(result: soccer.Results) -> Summary:
    """Return the ranking of the arms, or else the cells by group, with failures and caveats."""
    from soccer.experiments.results import sort_by_group

    summary = result.summary
    searched = summary.dropna(subset="best_found")
    try:
        saved_players, is_ranked, notes = result.saved_players, has_ranking(result), []
        opponent_learns = not all(map(result.is_learner_scored, searched["cell"]))
        if attackers := ", ".join(dict.fromkeys(get_attackers(result).values())):
            notes.append(f"Each run trains a fresh shooter ({attackers}) against the final keeper.")
    except SoccerError as error:  # experiment.toml was edited, but the tables are still valid.
        saved_players, is_ranked, opponent_learns, notes = {}, False, False, [str(error)]
    opponent_rates = get_opponent_rates(result) if is_ranked else {}
    all_rows = _rank_rows(result, not opponent_rates) if is_ranked else sort_by_group(summary)
    rows = all_rows.head(MAX_RANKING_ROW_COUNT if is_ranked else MAX_ROW_COUNT)
    run_counts = [
        f"1 player, {row.runs} tests" if row.cell in saved_players else str(row.runs)
        for row in rows.itertuples()
    ]
    best_heading = "against the best found" if opponent_learns else "best found"
    columns = {
        **_format_labels(result, rows, is_ranked, has_groups=not opponent_rates),
        "runs": run_counts if summary["runs"].nunique() > 1 or saved_players else [],
        "success": rows["success_rate"].map(_format_percent),
        "95% interval": [*map(_format_interval, rows["low"], rows["high"], strict=False)],
        best_heading: rows["best_found"].map(_format_percent),
    }
    for opponent, rates in opponent_rates.items():
        columns[f"vs {opponent}"] = rows["arm"].map(rates).map(_format_percent)
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    roles, runs = summary["role"].unique(), summary["runs"].min()
    subject = f"the {roles[0]}'s" if len(roles) == 1 else "that of each group's role"
    mean = f"the mean of {'its' if 'runs' in columns else runs} runs"
    method = mean if runs > 1 else "from one run, which gives no interval"
    if hidden_count := len(all_rows) - len(rows):
        notes.append(f"... and {hidden_count:,} more rows in summary.csv.")
    notes.append(f"Success is {subject}, on fresh episodes: {method}.")
    if is_ranked and (group_count := summary["group"].nunique()) > 1:
        names = [name for name in result.varied if name != result.manifest["compared"]]
        groups = "opponents" if opponent_rates else f"groups by {', '.join(names) or 'case'}"
        notes.append(f"The rank is by the mean over the {group_count:,} {groups}.")
    if is_ranked and is_ranking_reversed(result):
        notes.append("The arms are its opponents, so the lowest rate ranks first.")
    if saved_players:
        count = summary["runs"][[*saved_players]].max()
        notes.append(
            f"A saved policy is one player, tested {count} times and not trained again: "
            "its interval is no evidence about a learning method."
        )
    if best_heading in columns:
        notes.append("Best found: among zone policies with the learner's actions.")
        notes.append("Learners that see positions (tiles, outside learners) can pass it.")
    for row in result.best.itertuples():
        name = ", ".join(filter(None, (row.arm, row.group)))
        interval = f" ({_format_interval(row.low, row.high)})" if runs > 1 else ""
        score = _format_percent(row.success_rate) + interval
        notes.append(f"Highest cell: {name}. Scored again on fresh seeds: {score}.")
    notes = [*_format_failures(result, is_ranked), *notes]
    return Summary(list(columns), list(zip(*columns.values(), strict=True)), notes)


def get_attackers(results: soccer.Results) -> dict[int, str]:
    """Return the name of the attacker's learner, for each completed cell that has one."""
    from soccer.experiments.labels import get_spec_name
    from soccer.rules.validation import UNSET

    specs = {cell: results.get_cell_spec(cell).get("attacker") for cell in results.summary.index}
    return {cell: get_spec_name(spec) for cell, spec in specs.items() if spec not in (None, UNSET)}


def is_ranking_reversed(results: soccer.Results) -> bool:
    """Return whether the lowest success rate ranks first, as when the arms are opponents."""
    rates = results.ranking["success_rate"].dropna()
    return bool(results.ranking["rank"].nunique() > 1 and rates.iloc[0] < rates.iloc[-1])


def has_ranking(results: soccer.Results) -> bool:
    """Return whether `results.ranking` has an arm that did not fail."""
    return bool(results.ranking["rank"].notna().any())


def get_opponent_rates(results: soccer.Results) -> dict[str, dict[str, float]]:
    """Return a ranking's success rates by opponent and arm.

    It is empty unless there are 2 to `MAX_OPPONENT_COUNT` groups, each with its own opponent.
    """
    summary = results.summary
    opponents = summary["shooter" if summary["role"].iloc[0] == "keeper" else "keeper"]
    pair_count = len({*zip(summary["group"], opponents, strict=True)})
    if not 1 < pair_count == opponents.nunique() == summary["group"].nunique():
        return {}
    groups = summary.set_index("arm")["success_rate"].groupby(opponents.to_numpy(), sort=False)
    return {name: dict(rates) for name, rates in groups if pair_count <= MAX_OPPONENT_COUNT}


def extract_cause(message: str) -> str:
    """Return a failure's `message` without the prefix that names the stage and the run."""
    return re.sub(r"^In the \w+ of run \d+[^:]*: ", "", message)


def _rank_rows(results: soccer.Results, include_cells: bool) -> DataFrame:
    """Return a summary row for each ranked arm, followed by its cells if `include_cells` is set.

    The cells are omitted if there would be more than `MAX_RANKING_ROW_COUNT` rows.
    """
    from pandas import concat

    summary, arms = results.summary, results.ranking.dropna(subset="rank")
    cells = arms[["arm"]].merge(summary, on="arm")
    if len(cells) == len(arms):
        return cells.assign(rank=arms["rank"])
    means = arms.merge(cells.drop_duplicates("arm")[["arm", "cell", "runs"]], on="arm")
    include_cells &= len(means) + len(cells) <= MAX_RANKING_ROW_COUNT
    rows = concat([means, cells if include_cells else cells[:0]], ignore_index=True)
    return rows.iloc[rows["arm"].factorize()[0].argsort(kind="stable")]


def _format_labels(
    results: soccer.Results, rows: DataFrame, is_ranked: bool, has_groups: bool
) -> dict[str, Sequence[str]]:
    """Return the columns that identify `rows`: one for each varied name, or the group and arm."""

    def format_column(name: str) -> list[str]:
        values = rows[name].astype(object).fillna("all")  # A ranked arm's row is their mean.
        return [value if isinstance(value, str) else f"{value:.10g}" for value in values]

    compared = results.manifest["compared"]
    names = [name for name in results.varied if name != compared] if compared else ["group"]
    groups = {name: format_column(name) for name in names if has_groups}
    arms = {compared or "arm": format_column(compared if compared in results.numeric else "arm")}
    if is_ranked:
        return {"rank": [*rows["rank"].astype("string").fillna("")], **arms, **groups}
    if not compared:
        groups["group"] = [*rows["group"].mask(rows["group"].eq(rows["group"].shift()), "")]
    return {**groups, **arms}


def _format_failures(results: soccer.Results, is_ranked: bool) -> list[str]:
    """Return a line for each failed arm or cell. In a table column, a message would wrap."""
    if is_ranked:
        failed_arms = results.ranking.query("error != ''").itertuples()
        width = max(map(len, [results.manifest["compared"] or "arm", *results.ranking["arm"]]))
        # These lines align with the table's first two columns.
        return [f"{'-':7}{a.arm:{width}}   failed: {extract_cause(a.error)}" for a in failed_arms]
    lines = []
    for failure in [*results.failures.values()][:MAX_ROW_COUNT]:
        name = ", ".join(filter(None, (failure["arm"], failure["group"])))
        lines.append(f"{name} failed: {failure['message']}")
    if hidden_count := len(results.failures) - len(lines):
        lines.append(f"... and {hidden_count:,} more failed cells in manifest.json.")
    return lines


def summarize_ladder(result: soccer.Ladder) -> Summary:
    """Return the goal rate of the best shooter found on each rung."""
    from soccer.analysis.exploitability import RUNGS

    tests = {name: rung.evaluation for name, rung in result.rungs.items()}
    rows = [(name, RUNGS[name], *_format_success(test, "shooter")) for name, test in tests.items()]
    note = f"Each is on {tests['zones'].episodes:,} fresh episodes. A better one may exist."
    header = ("rung", "the best shooter found that", "goal rate", "95% interval")
    return Summary(header, rows, [note])


def summarize_tuning(result: soccer.Tuning) -> Summary:
    """Return the held-out success rate before and after tuning."""
    role, tests = result.player.role, {"as given": result.untuned, "tuned": result.evaluation}
    rows = [(name, *_format_success(test, role)) for name, test in tests.items()]
    note = f"The best of {result.candidates:,} candidates is {result.player.name}."
    warnings = [f"{name} is at an end of its range." for name in result.at_an_end]
    return Summary((role, "success on fresh seeds", "95% interval"), rows, [note, *warnings])


def summarize_equilibrium(result: soccer.Equilibrium) -> Summary:
    """Return the goal rate at the equilibrium and against each best response."""
    rows = [
        ("equilibrium", "equilibrium", _format_percent(result.value)),
        ("best found", "equilibrium", _format_percent(result.upper)),
        ("equilibrium", "best found", _format_percent(result.lower)),
    ]
    return Summary(("shooter", "keeper", "goal rate"), rows, [f"Rounds: {result.rounds}."])


def summarize_server_match(result: soccer.ServerMatch) -> Summary:
    """Return the observed and the predicted rate of each outcome."""

    def format_rate(test: soccer.Evaluation, outcome: str) -> str:
        rate = test.outcomes[outcome] / test.episodes
        return f"{_format_percent(rate)} ({_format_interval(*test.interval(outcome))})"

    real, predicted = result.real, result.predicted
    rows = [
        (outcome, f"{count:,}", format_rate(real, outcome), format_rate(predicted, outcome))
        for outcome, count in real.outcomes.items()
    ]
    note = (
        f"In brackets are 95% Wilson intervals. The prediction is from {predicted.episodes:,} "
        f"simulated episodes against {result.keeper}."
    )
    return Summary(("outcome", "episodes", "real", "predicted"), rows, [note])


def _format_success(test: soccer.Evaluation, role: Role) -> tuple[str, str]:
    """Return the success rate of `role` in `test`, and its 95% interval."""
    low, high = test.interval()
    bounds = (low, high) if role == "shooter" else (1 - high, 1 - low)
    return _format_percent(test.success_rate(role)), _format_interval(*bounds)


def _format_percent(rate: float) -> str:
    return "" if math.isnan(rate) else f"{rate:.1%}"


def _format_interval(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"{low:.1%} to {high:.1%}"
