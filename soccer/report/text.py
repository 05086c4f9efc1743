"""The text of a report: the findings that the statistical tests support, and the glossary."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import ceil, comb, floor, hypot, isfinite
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame, Index, Series

from soccer.engine.state import OUTCOMES
from soccer.experiments.config import CASE_ONLY_KEYS
from soccer.experiments.labels import Label, get_spec_name
from soccer.experiments.results import Results
from soccer.experiments.statistics import SIGNIFICANCE_LEVEL, average_in_blocks, paired_difference
from soccer.figures.comparisons import get_training_opponent, get_variables
from soccer.figures.labels import Translator, format_number, get_unit
from soccer.players.models import ROLES, get_other_role
from soccer.players.registry import KEEPER_ACTIONS
from soccer.report.summaries import get_attackers, get_opponent_rates, has_ranking
from soccer.rules.validation import flatten_settings
from soccer.simulation.replay import Replay

# The numbers of groups, arms, gaps, cases and saved players that the text describes individually.
MAX_GROUP_COUNT, MAX_COMPARED_COUNT, MAX_LISTED_COUNT = 6, 3, 10
MAX_GAP_COUNT, MAX_CASE_COUNT, MAX_PLAYER_COUNT = 4, 30, 6
# An insignificant difference whose 95% interval exceeds this rate is inconclusive, not absent.
MAX_NEGLIGIBLE_DIFFERENCE = 0.02
MIN_REPLAY_SECONDS = 0.2
type Sentences = Iterator[str]


class Finding(NamedTuple):
    """The sentences about one group, or about the whole experiment if `heading` is empty."""

    heading: str
    sentences: list[str]


def is_thesis(results: Results) -> bool:
    """Return whether `results` are those of the thesis study, with a learner that did not fail."""
    return results.experiment.get("study") == "thesis" and results.summary["policies"].any()


def has_many_arms(results: Results) -> bool:
    """Return whether the ranking has too many arms to list in a sentence."""
    return has_ranking(results) and len(results.ranking) > MAX_LISTED_COUNT


def format_rate(rate: float, format_spec: str = ".1f") -> str:
    """Format the fraction `rate` in percent, without the percent sign."""
    return format_number(100 * rate, format_spec) if isfinite(rate) else "–"


def format_p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}" if isfinite(p) else "–"


def subtract_rounded(first: float, second: float) -> float:
    """Subtract two rates after rounding, so that the result agrees with the printed values."""
    return (round(100 * first, 1) - round(100 * second, 1)) / 100


class ReportTranslator(Translator):
    """A translator that adds the report's messages, and formats the parts of one `Results`."""

    catalog_paths = (*Translator.catalog_paths, Path(__file__).with_name("texts.toml"))

    def __init__(self, language: str, results: Results) -> None:
        super().__init__(language, results)
        self._results, self.attackers = results, get_attackers(results)

    def format_interval(self, low: float, high: float, format_spec: str = ".1f") -> str:
        """Format an interval of rates in percent."""
        bounds = format_rate(low, format_spec), format_rate(high, format_spec)
        return self("phrase.span", *bounds) if isfinite(low) else "–"

    def format_difference(self, test: Any, sign: int = 1) -> tuple[str, str]:
        """Format `sign` times the difference in a row of comparisons.csv, and its interval.

        The difference is that of the printed rates. Rounding the bounds outward keeps it inside.
        """
        rates = self._results.summary["success_rate"]
        difference = sign * subtract_rounded(rates[test.cell], rates[test.versus_cell])
        low, high = sorted((sign * test.low, sign * test.high))
        if isfinite(low):
            low, high = floor(1000 * low) / 1000, ceil(1000 * high) / 1000
        return format_rate(difference, "+.1f"), self.format_interval(low, high, "+.1f")

    def format_runs(self, rows: DataFrame) -> str:
        """Format the run count of `rows`, as a range if it varies."""
        low, high = (f"{count:,}" for count in (rows["runs"].min(), rows["runs"].max()))
        return high if low == high else self("phrase.span", low, high)

    def format_variable(self, name: str) -> str:
        """Return the phrase for the varied setting `name` within a sentence."""
        return self.messages.get(f"variable.{name}") or self.translate_name(name)

    def format_cell(self, row: Any) -> str:
        """Return the group and the arm of a summary row."""
        arm = self.format_arm(row.arm)
        return self("phrase.list", self.translate_name(row.group), arm) if row.group else arm

    def format_list(self, items: list[str]) -> str:
        """Join `items` as "a, b and c"."""
        head = self("phrase.comma").join(items[:-1])
        return self("phrase.and").join(filter(None, [head, *items[-1:]]))

    def format_value(self, value: Any) -> str:
        """Format a value from experiment.toml. A list of more than 10 items is abbreviated."""
        if isinstance(value, list):
            items = [*value[:3], "…", value[-1]] if len(value) > 10 else value
            return self("phrase.comma").join(map(self.format_value, items))
        if isinstance(value, bool):
            return self("phrase.yes" if value else "phrase.no")
        if isinstance(value, dict):
            return self.translate_name(value.get("name", value))
        return f"{value:g}" if isinstance(value, float) else self.translate_name(value)

    def quote_arm(self, row: Any) -> str:
        return self("phrase.quoted", self.format_arm(row.arm))

    def format_score(self, row: Any) -> str:
        """Return the quoted arm of a summary row, followed by its success rate."""
        return self("phrase.unit", self.quote_arm(row), f"{format_rate(row.success_rate)}%")

    def describe_saved_players(self, cells: Iterable[int]) -> str:
        """Return the caveat for those of `cells` that test a saved policy, or "" if none does."""
        if not (cells := [cell for cell in cells if cell in self._results.saved_players]):
            return ""
        names = {self._results.saved_players[cell]: None for cell in cells}
        key = "caption.saved_player" if len(names) == 1 else "caption.saved_players"
        runs = self.format_runs(self._results.summary.loc[cells])
        return self(key, self.quote_names(names), runs) + self("caption.no_training")

    def quote_names(self, names: Iterable[Label]) -> str:
        """Return the distinct `names` in quotes, abbreviated after `MAX_PLAYER_COUNT`."""
        quoted = [self("phrase.quoted", self.translate_name(name)) for name in dict.fromkeys(names)]
        quoted[MAX_PLAYER_COUNT:] = ["…"] * (len(quoted) > MAX_PLAYER_COUNT)
        return self("phrase.comma").join(quoted)

    def describe_keeper_training(self, cells: Iterable[int]) -> str:
        """Return the sentence that names whom the keepers of `cells` train against, or ""."""
        results = self._results
        opponents = [
            get_training_opponent(results, cell, "keeper")
            for cell in cells
            if cell in self.attackers and "keeper" in results.get_learning_roles(cell)
        ]
        return self("caption.keeper_training", self.quote_names(opponents)) if opponents else ""

    def describe_setup(self, cells: Iterable[int]) -> str:
        """Return the caption suffix that names the players, preset and settings of `cells`."""
        results, text = self._results, ""
        rows = results.summary.loc[[*cells]]
        specs = [*map(results.get_cell_spec, rows["cell"])]

        def list_players(rows: DataFrame, role: str) -> list[Label]:
            """Return the name of each row's player. A side that learns also names its learner."""
            return [
                ("unit", name, learner) if role in results.get_learning_roles(cell) else name
                for cell, name, learner in rows[["cell", role, "learner"]].to_numpy()
            ]

        def format_subject(role: str, players: list[Label]) -> str:
            """Return `role`, followed by its player if all rows have the same one."""
            if len({*players}) > 1:
                return self.translate_name(role)
            return self("phrase.player", self.translate_name(role), self.quote_names(players))

        def format_assignment(name: str, value: Any) -> str:
            assignment = self.translate_name(("equals", name, self.format_value(value)))
            return f"{assignment} {get_unit(name)}".strip()

        is_attacked = rows["cell"].isin(self.attackers)
        if is_attacked.any():
            attackers = rows["cell"][is_attacked].map(self.attackers)
            keepers = list_players(rows[is_attacked], "keeper")
            subject = format_subject("keeper", keepers)
            text = self("caption.attacker", subject, self.quote_names(attackers))
            text += self.describe_keeper_training(rows["cell"])
        for role, role_rows in rows[~is_attacked].groupby("role", sort=False):
            subject = format_subject(role, list_players(role_rows, role))
            opponents = list_players(role_rows, get_other_role(role))
            text += self("caption.opponents", subject, self.quote_names(opponents))
        unattacked = map(results.get_cell_spec, rows["cell"][~is_attacked])
        if opponents := [s["trained_against"] for s in unattacked if "trained_against" in s]:
            text += self("caption.trained_against", self.quote_names(map(get_spec_name, opponents)))
        presets = (get_spec_name(spec.get("preset", "thesis")) for spec in specs)
        settings = [
            format_assignment(name, value)
            for name, value in results.experiment.get("settings", {}).items()
            if all(spec[name] == value for spec in specs)
        ]
        settings[MAX_LISTED_COUNT:] = ["…"] * (len(settings) > MAX_LISTED_COUNT)
        key = "caption.preset_and_settings" if settings else "caption.preset"
        return text + self(key, self.quote_names(presets), self("phrase.comma").join(settings))

    def describe_caveats(self, cells: Iterable[int]) -> str:
        """Return the caption suffix of a table or figure of `cells`: saved players and failures."""
        counts = len(self._results.failures), len(self._results.planned_cells)
        failures = self("caption.failures", *counts) if self._results.failures else ""
        return self.describe_saved_players(cells) + failures


def build_sections(results: Results, translator: ReportTranslator) -> dict[str, Any]:
    """Return the variables of the report.html template, other than its figures and tables."""
    _, names = get_variables(results)
    variables = translator.format_list([*map(translator.format_variable, names)])
    replays = []
    for row in results.summary.itertuples():
        if episodes := select_replays(results.replays.get(row.cell, [])):
            name = translator.format_cell(row)
            replays.append((name, [_dump_replay(replay, name, translator) for replay in episodes]))
    return {
        "title": _build_title(results, variables, translator),
        "preset": results.experiment.get("preset", {}).get("name", "thesis"),
        "failures": _list_failures(results, translator),
        "question": translator("finding.game") + _build_question(results, variables, translator),
        "answers": _build_findings(results, translator),
        "statistics": _build_statistics(results, translator),
        "glossary": _build_glossary(results, translator),
        "settings": _list_settings(results, translator),
        "replays": replays,
    }


def select_replays(replays: list[Replay]) -> list[Replay]:
    """Return the `replays` whose outcome is visually unambiguous, or else the longest one."""

    def is_instructive(replay: Replay) -> bool:
        end = replay.at(replay.time[-1])
        distance = hypot(end["ball_x"] - end["keeper_x"], end["ball_y"] - end["keeper_y"])
        # A ball that ends inside the capture ring looks like a catch.
        is_ambiguous = replay.outcome not in ("save", "tackle") and distance < replay.capture_radius
        return replay.time[-1] >= MIN_REPLAY_SECONDS and not is_ambiguous

    return [*filter(is_instructive, replays)] or sorted(replays, key=lambda r: r.time[-1])[-1:]


def _list_failures(results: Results, translator: ReportTranslator) -> list[tuple[str, str]]:
    """Return (name, message) pairs. An arm with the same error in every group is listed once."""
    cells, failures = results.planned_cells, {}
    messages = cells["cell"].map({cell: row["message"] for cell, row in results.failures.items()})
    is_uniform = messages.groupby(cells["arm"]).nunique(dropna=False) == 1
    for row in cells.loc[[*results.failures]].itertuples():
        is_merged = has_ranking(results) and is_uniform[row.arm]
        name = translator.format_arm(row.arm) if is_merged else translator.format_cell(row)
        failures[name] = messages[row.cell]
    return [*failures.items()]


def _build_title(results: Results, variables: str, translator: ReportTranslator) -> str:
    """Return the experiment's name if the user chose it, or else a descriptive title."""
    name, first_row = results.experiment["name"], results.summary.iloc[0]
    if name == "thesis" and is_thesis(results):
        return translator("page.thesis")
    if name not in ("experiment", *ROLES):
        return name
    return translator("page.title", variables) if variables else translator.format_cell(first_row)


def _build_question(results: Results, variables: str, translator: ReportTranslator) -> str:
    summary, first_row, text = results.summary, results.summary.iloc[0], ""
    if is_thesis(results):
        has_tiles = "tiles" in {*summary["learner"]}
        return translator("finding.ask_thesis") + translator("finding.zones_cost") * has_tiles
    attackers = translator.quote_names(translator.attackers.values())
    for role in ["keeper"] if attackers else ROLES:
        if results.planned_cells[role].nunique() == 1:
            key = "learns" if role in results.get_learning_roles(first_row.cell) else "plays"
            text += translator(
                f"finding.{key}", *map(translator.translate_name, (role, first_row[role]))
            )
    if attackers:
        text += translator("finding.attacker", attackers).rstrip()
        text += translator.describe_keeper_training(summary["cell"]) + translator("phrase.space")
    roles = translator("phrase.or").join(map(translator.translate_name, summary["role"].unique()))
    key = "finding.ask" if variables else "finding.ask_alone"
    return text + translator(key, role=roles, variables=variables)


def _build_findings(results: Results, translator: ReportTranslator) -> list[Finding]:
    """Return the main effects of a sweep, or else the order of the arms, overall and by group."""
    summary, findings = results.summary, []
    groups, runs = summary.groupby("group", sort=False), results.runs.groupby("cell")
    # `rates` has one row per cell, and one column per run, or per block if run counts differ.
    run_count = summary["runs"].min()
    rates = DataFrame({c: average_in_blocks(v, run_count) for c, v in runs["success_rate"]}).T

    def add_finding(heading: str, sentences: Sentences, rows: DataFrame) -> None:
        caveat = translator.describe_saved_players(rows["cell"]).strip()
        findings.append(Finding(heading, [*sentences, *filter(None, [caveat])]))

    has_overall = len(groups) > 1 and has_ranking(results)
    if len(results.best) or (len(groups) > MAX_GROUP_COUNT and not has_overall):
        add_finding("", _describe_sweep(results, rates, translator), summary)
        return findings
    if has_overall:
        key = "finding.opponent_mean" if get_opponent_rates(results) else "finding.group_mean"
        heading = translator(key, len(groups))
        add_finding(heading, _describe_overall(results, rates, translator), summary)
    if not has_overall or (len(groups) <= MAX_GROUP_COUNT and not has_many_arms(results)):
        for group, rows in groups:
            sentences = _describe_ranking(results, *_rank_arms(results, rows), rates, translator)
            add_finding(translator.translate_name(group), sentences, rows)
    return findings


def _describe_sweep(results: Results, rates: DataFrame, translator: ReportTranslator) -> Sentences:
    """Yield the main effect of each variable, and the held-out score of the highest cell."""
    (table, names), significant_names = get_variables(results), set()
    for role, role_rows in table.groupby("role", sort=False):
        for name in names:
            balanced = _drop_unbalanced(role_rows, name, names) if results.failures else role_rows
            if balanced[name].nunique() > 1:
                levels = rates.groupby(balanced[name]).mean()
                verdict, sentence = _describe_effect(results, levels, role, names, translator)
                significant_names |= {name} if verdict in ("ahead", "partial") else set()
                yield sentence
            elif role_rows[name].nunique() > 1:
                yield translator("finding.unbalanced", translator.format_variable(name))
    if results.failures and len(names) > 1:
        yield translator("finding.balanced")
    if rates.shape[1] == 1:
        yield translator("finding.untested_effects")
    for best in results.best.itertuples():
        scores = map(format_rate, (table["success_rate"][best.cell], best.success_rate))
        yield translator("finding.rescored", translator.format_cell(best), *scores)
        others = table[(table["role"] == best.role) & (table["cell"] != best.cell)]
        if rates.shape[1] == 1 or others.empty:
            continue
        verdicts = _compare_cells(results, rates, best.cell, others.index, len(others) + 1)
        if (unseparated := others[verdicts != "ahead"]).empty:
            yield translator("finding.separated")
        else:
            closest = translator.format_cell(table.loc[unseparated["success_rate"].idxmax()])
            key = "finding.unseparated_one" if len(unseparated) == 1 else "finding.unseparated"
            yield translator(key, closest, len(unseparated))
        for name in _find_boundary_optima(results, best.cell, others.index[verdicts == "ahead"]):
            if name in significant_names:
                yield translator("finding.edge", translator.translate_name(name))


def _drop_unbalanced(rows: DataFrame, name: str, names: list[str]) -> DataFrame:
    """Keep the combinations of the other `names` that completed at every value of `name`.

    Otherwise a failed cell would confound the effect of `name` with those of the others.
    """
    if not (others := [other for other in names if other != name]):
        return rows
    return rows[rows.groupby(others)["cell"].transform("size") == rows[name].nunique()]


def _describe_effect(
    results: Results, levels: DataFrame, role: str, names: list[str], translator: ReportTranslator
) -> tuple[str, str]:
    """Return the verdict on a main effect, and its sentence.

    `levels` is indexed by one of `names`, with one column per run.
    """
    name, means = levels.index.name, levels.mean(axis=1)
    lowest, highest = extremes = means.index[means.argsort(kind="stable").iloc[[0, -1]]]
    # The extremes are selected among all pairs of values, so Bonferroni's correction counts all.
    test_count = len(names) * comb(len(levels), 2)
    (verdict,) = _compare_rates(results, levels.loc[highest], levels.loc[[lowest]], test_count)
    is_compared = name == (results.manifest["compared"] or "case")
    if verdict != "ahead" and is_compared and results.comparisons["significant"].any():
        verdict = "partial"  # The table of differences shows an effect between some cells.
    values = [
        translator("phrase.quoted", translator.translate_name(value))
        if isinstance(value, str)
        else f"{format_number(value)} {get_unit(name)}".strip()
        for value in extremes
    ]
    fields = {"name": translator.format_variable(name), "role": translator.translate_name(role)}
    fields["others"] = translator("finding.averaged") if len(names) > 1 else ""
    fields["runs"] = translator.format_runs(results.summary)
    key = "effect.ahead" if verdict == "untested" else f"effect.{verdict}"
    return verdict, translator(key, *map(format_rate, means[extremes]), *values, **fields)


def _find_boundary_optima(results: Results, cell: int, lower_cells: Index) -> Iterator[str]:
    """Yield the numeric variables whose range ends at `cell`, next to one of `lower_cells`."""
    table, names = get_variables(results)
    for name in (name for name in names if name in results.numeric):
        others = [other for other in names if other != name]
        is_aligned = (table[others] == table.loc[cell, others]).all(axis=1)
        cells = [*table[is_aligned].sort_values(name)["cell"]]
        for end, neighbor in (cells[:2], cells[:-3:-1]):
            if end == cell and neighbor in lower_cells:
                yield name


def _compare_rates(results: Results, first: Series, others: DataFrame, test_count: int) -> Series:
    """Test whether the rates by run in `first` exceed each row of `others`.

    Returns a verdict for each row, with Bonferroni's correction for `test_count` tests: "ahead",
    "unclear" (any lead is negligible), "underpowered" (it may not be) or "untested" (one run).
    """
    baselines = others.to_numpy().T
    samples = np.broadcast_to(first.to_numpy()[:, None], baselines.shape)
    test = paired_difference(samples, baselines, results.experiment["test_episodes"])
    conditions = {
        "untested": np.isnan(test.p),
        "ahead": (test.mean > 0) & (test.p * test_count < SIGNIFICANCE_LEVEL),
        "underpowered": test.high > MAX_NEGLIGIBLE_DIFFERENCE,
    }
    return Series(np.select([*conditions.values()], [*conditions], "unclear"), others.index)


def _compare_cells(
    results: Results, rates: DataFrame, cell: int, others: Iterable[int], cell_count: int
) -> Series:
    """Return `_compare_rates` among `cell_count` cells. A test in comparisons.csv overrides it."""
    verdicts = _compare_rates(results, rates.loc[cell], rates.loc[others], comb(cell_count, 2))
    tests = results.comparisons.dropna(subset="p_holm")
    for test in tests[(tests["cell"] == cell) | (tests["versus_cell"] == cell)].itertuples():
        if (other := test.versus_cell if test.cell == cell else test.cell) in verdicts.index:
            is_wide = max(abs(test.low), abs(test.high)) > MAX_NEGLIGIBLE_DIFFERENCE
            verdicts[other] = (
                "ahead" if test.significant else "underpowered" if is_wide else "unclear"
            )
    return verdicts


def _rank_arms(results: Results, rows: DataFrame) -> tuple[list[Any], list[Any]]:
    """Return the learners and their fixed baselines, each by descending rate.

    Without learners, the fixed arms are ranked and the list of baselines is empty.
    """
    ranked = [*rows.sort_values("success_rate", ascending=False, kind="stable").itertuples()]
    learners = [row for row in ranked if results.is_learner_scored(row.cell)]
    fixed = [row for row in ranked if not results.is_learner_scored(row.cell)]
    return (learners, fixed) if learners else (fixed, [])


def _describe_overall(
    results: Results, rates: DataFrame, translator: ReportTranslator
) -> Sentences:
    """Describe the arms by their mean over all groups."""
    summary, arms = results.summary, results.ranking.dropna(subset="rank")
    arms = arms.sort_values("success_rate", ascending=False, kind="stable")
    # Rows and rates are keyed by arm name, so that no cell's test in comparisons.csv applies.
    ranked = [*arms.assign(cell=arms["arm"], role=summary["role"].iloc[0]).itertuples()]
    return _describe_ranking(results, ranked, [], rates.groupby(summary["arm"]).mean(), translator)


def _describe_ranking(
    results: Results,
    ranked: list[Any],
    baselines: list[Any],
    rates: DataFrame,
    translator: ReportTranslator,
) -> Sentences:
    """Describe the order of the `ranked` rows, and compare the first with the best baseline."""

    def describe_order(higher: Any, lower: Any, *names: str) -> str:
        arm_count = len(ranked) + len(baselines)
        (key,) = _compare_cells(results, rates, higher.cell, [lower.cell], arm_count)
        key = "tied" if higher.success_rate == lower.success_rate else key
        gap = subtract_rounded(higher.success_rate, lower.success_rate)
        gap_text = format_rate(gap) if gap else translator("finding.under")
        return translator(f"finding.{key}", *names, gap_text)

    best, rate = ranked[0], format_rate(ranked[0].success_rate)
    key = "only" if len(ranked) == 1 else "best_learner" if baselines else "highest"
    fields = {
        "role": translator.translate_name(best.role),
        "arm": translator.quote_arm(best),
        "rate": rate,
    }
    yield translator(f"finding.{key}", translator.format_score(best), **fields)
    for higher, lower in pairwise(ranked[:MAX_COMPARED_COUNT]):
        subject = translator("phrase.it") if higher is best else translator.quote_arm(higher)
        yield describe_order(higher, lower, subject, translator.format_score(lower))
    others = [*map(translator.format_score, ranked[MAX_COMPARED_COUNT:MAX_LISTED_COUNT])]
    if others and not has_many_arms(results):
        yield translator("finding.others", translator.format_list(others))
    for baseline in baselines[:1]:
        key = "best_fixed" if len(baselines) > 1 else "fixed"
        yield translator(f"finding.{key}", translator.format_score(baseline))
        higher, lower = sorted((best, baseline), key=lambda row: -row.success_rate)
        yield describe_order(higher, lower, *map(translator.quote_arm, (higher, lower)))


def _find_comparison(results: Results, first: Any, second: Any) -> Any:
    """Return the row of comparisons.csv for two summary rows, or None if they were not tested."""
    tests = results.comparisons.dropna(subset="p_holm")
    is_match = tests[["cell", "versus_cell"]].isin([first.cell, second.cell]).all(axis=1)
    return next(tests[is_match].itertuples(), None)


def _build_statistics(results: Results, translator: ReportTranslator) -> list[Finding]:
    """Return the description of the method, followed by each group's tests and gaps."""
    findings = [Finding("", [*_describe_method(results, translator)])]
    groups = results.summary.groupby("group", sort=False)
    for group, rows in groups if len(groups) <= MAX_GROUP_COUNT else ():
        tests = _describe_tests(results, rows, translator)
        if sentences := [*tests, *_describe_gaps(results, rows, translator)]:
            findings.append(Finding(translator.translate_name(group), sentences))
    return findings


def _describe_method(results: Results, translator: ReportTranslator) -> Sentences:
    summary, tests = results.summary, results.comparisons
    has_runs, caveat = summary["runs"].min() > 1, translator.describe_saved_players(summary["cell"])
    fields = {"runs": translator.format_runs(summary), "n": results.experiment["test_episodes"]}
    fields["independent"] = "" if caveat else translator("finding.independent")
    yield translator("finding.runs" if has_runs else "finding.one_run", **fields) + caveat
    if summary["runs"].nunique() > 1:
        yield translator("finding.blocks")
    if has_runs and len(results.best):
        yield translator("finding.effect_tests")
    elif has_runs and len(tests):
        yield translator("finding.tests", tests["significant"].sum(), len(tests))
    if has_runs and len(tests):
        yield translator("finding.other_tests", 100 * MAX_NEGLIGIBLE_DIFFERENCE)
    if summary["best_found"].notna().any():
        yield translator("caption.best_found").strip() + translator("finding.search")


def _describe_tests(results: Results, rows: DataFrame, translator: ReportTranslator) -> Sentences:
    """Yield the paired test of each pair of arms that `_describe_ranking` compares."""
    ranked, baselines = _rank_arms(results, rows)
    pairs = [*pairwise(ranked[:MAX_COMPARED_COUNT]), *((ranked[0], row) for row in baselines[:1])]
    for pair in pairs:
        if test := _find_comparison(results, *pair):
            sign, p = 1 if test.cell == pair[0].cell else -1, format_p_value(test.p_holm)
            difference, interval = translator.format_difference(test, sign)
            verdict = "finding.significant" if test.significant else "finding.not_significant"
            fields = difference, interval, p if "<" in p else f"= {p}", translator(verdict)
            yield translator("finding.difference", *map(translator.quote_arm, pair), *fields)


def _describe_gaps(results: Results, rows: DataFrame, translator: ReportTranslator) -> Sentences:
    """Yield each learner's gap to the best policy found, in terms of the learner's success rate."""
    searched = rows.dropna(subset="best_found")
    for row in searched.head(MAX_GAP_COUNT).itertuples():
        role, rates = results.get_learning_roles(row.cell)[0], (row.best_found, row.success_rate)
        best, learned = rates if role == row.role else (1 - rate for rate in rates)
        gap = subtract_rounded(best, learned)
        key = "finding.level" if gap == 0 else "finding.short" if gap > 0 else "finding.beyond"
        fields = {"arm": translator.format_arm(row.arm), "role": translator.translate_name(role)}
        yield translator(key, gap=format_rate(abs(gap)), best=format_rate(best), **fields)
    if len(searched) > MAX_GAP_COUNT:
        yield translator("finding.more_gaps")


def _build_glossary(results: Results, translator: ReportTranslator) -> dict[str, dict[str, str]]:
    """Return the definitions of the terms, players and outcomes on the page, keyed by heading."""
    summary, has_learner = results.summary, results.summary["policies"].any()
    terms = ["success", "episode", "run", "arm", "cell", "points", "interval"]
    terms += ["zone", "policy", "q"] if has_learner else []
    columns = summary.filter(["shooter", "keeper", "trained_against", "learner"])
    names = [name for column in columns for name in columns[column]]
    names += KEEPER_ACTIONS if {"learned", "random"} & {*summary["keeper"]} else ()
    players = {
        translator.translate_name(name): translator(f"about.{name}")
        for name in names
        if f"about.{name}" in translator.messages and (has_learner or name != "learned")
    }
    # An arm that the user named is defined by the settings of its case.
    cases = results.experiment.get("cases", [])[:MAX_CASE_COUNT]
    for case, row in zip(cases, results.planned_cells.itertuples(), strict=False):
        keys = [key for key in case if key not in (*CASE_ONLY_KEYS, "score")]
        if "arm" in case and keys and f"about.{row.arm}" not in translator.messages:
            pairs = [("equals", key, translator.format_value(case[key])) for key in keys]
            name = translator.format_cell(row) if "group" in case else row.arm
            players[name] = translator.translate_name(("list", *pairs))

    def define_terms(prefix: str, keys: Iterable[str]) -> dict[str, str]:
        return {translator(f"{prefix}.{key}"): translator(f"definition.{key}") for key in keys}

    sections = {"terms": define_terms("term", terms), "players": players}
    sections["outcomes"] = define_terms("outcome", OUTCOMES)
    return {translator(f"page.{key}"): section for key, section in sections.items() if section}


def _list_settings(results: Results, translator: ReportTranslator) -> dict[str, str]:
    """Return the effective or varied values of the settings, except those that cases override."""
    spec, vary = results.experiment, results.experiment.get("vary", {})
    preset = flatten_settings(spec.get("preset", {}))
    sections = ("name", "format", "preset", "cases", "learners", "settings", "vary", "allow_unused")
    values = {key: value for key, value in spec.items() if key not in sections}
    values |= {"preset": preset.pop("name")} if preset else {}
    values |= preset | spec.get("settings", {}) | vary | results.manifest.get("versions", {})
    omitted = {key for case in spec.get("cases", ()) for key in case}
    omitted.add("study")  # It selects the report's layout, and does not affect the results.
    if not results.summary["policies"].any():
        omitted |= {"learner", "episodes"}
    if "preset" in vary or "preset" in omitted:
        omitted |= preset.keys()
    if "zones" in vary or "zones" in omitted:
        omitted |= {key for key in preset if key.startswith("zones.")}
    texts = {key: translator.format_value(values[key]) for key in values if key not in omitted}
    # In English, a setting is listed by the name that --set accepts.
    get_name = str if translator.language == "en" else translator.translate_name
    return {get_name(key): f"{text} {get_unit(key)}" for key, text in texts.items()}


def _dump_replay(replay: Replay, cell_name: str, translator: ReportTranslator) -> dict[str, Any]:
    """Return `replay` as JSON data for player.js, with its translated captions."""
    outcome, decisions = translator(f"outcome.{replay.outcome}"), []
    for decision in replay.decisions:
        actions = {role: translator.translate_name(getattr(decision, role)) for role in ROLES}
        caption = translator("page.actions", *actions.values())
        decisions.append(actions | {"time": decision.time, "caption": caption})
    definition = translator(f"definition.{replay.outcome}")
    return replay.model_dump() | {
        "label": translator("page.option", outcome, replay.episode),
        "cell_name": cell_name,
        "outcome": outcome,
        "description": translator("page.outcome", outcome, definition),
        "decisions": decisions,
    }
