"""Tests that the scenarios, and the examples and links in the README and the docs, work."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REDUCED_SIZES = {"RUNS": 2, "EPISODES": 2_000}


@pytest.fixture(autouse=True)
def disable_default_search(monkeypatch):
    """Disable the best-response search, which dominates the run time and is tested separately."""
    monkeypatch.setattr("soccer.experiments.plan.MAX_DEFAULT_SEARCH_SETUPS", 0)


def extract_code_blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"(?<!<!-- not run -->\n)^```{language}\n(.*?)^```", text, re.S | re.M)


def run_script(text, directory):
    for name, size in REDUCED_SIZES.items():
        text = re.sub(rf"^{name} = [\d_]+", f"{name} = {size}", text, flags=re.M)
    script = directory / "example.py"
    script.write_text(text, encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("script", sorted(ROOT.glob("scenarios/*.py")), ids=lambda path: path.stem)
def test_scenario_runs_and_saves_figure(script, tmp_path, monkeypatch, capsys):
    if script.stem == "outside_learner":
        pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "scenarios/logs", "logs")
    run_script(script.read_text(encoding="utf-8"), tmp_path)
    stdout, stderr = capsys.readouterr()
    assert stdout and "runs as Python" not in stderr
    assert list(tmp_path.glob(f"results/{script.stem}/**/*.png"))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page, "python")],
    ids=lambda page: page.stem,
)
def test_python_examples_run_compiled(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_script("\n".join(extract_code_blocks(page, "python")), tmp_path)
    assert "runs as Python" not in capsys.readouterr().err


def test_readme_commands_succeed(command):
    readme = ROOT / "README.md"
    Path("my_keeper.py").write_text(extract_code_blocks(readme, "python")[0], encoding="utf-8")
    lines = re.findall(r"^soccer (.*)", "".join(extract_code_blocks(readme, "sh")), re.M)
    assert lines
    for arguments in map(shlex.split, lines):
        size_options = ["--runs", 2] if arguments[0] in ("train", "run") else []
        status, _, stderr = command(*arguments, *size_options)
        assert status == 0 and "runs as Python" not in stderr, stderr


def test_scenario_index_lists_every_script():
    index = (ROOT / "scenarios/README.md").read_text(encoding="utf-8")
    assert [path for path in ROOT.glob("scenarios/*.py") if f"({path.name})" not in index] == []


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def get_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def is_valid_link(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in get_anchors(target))


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "scenarios/README.md"],
    ids=lambda path: path.stem,
)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page))
    assert [link for link in links if not is_valid_link(link, page)] == []
