"""FILE.py without :NAME is the file's one suitable function."""

from pathlib import Path

import pytest

import soccer
from soccer.players.functions import resolve_function
from soccer.players.registry import resolve_player

pytestmark = pytest.mark.usefixtures("working_directory")
KEEPER = "def keeper(view, depth=2.0):\n    return 52.5 - depth, {}\n"


@pytest.mark.parametrize(
    "code",
    [
        KEEPER.format(0) + "from math import sqrt\nfrom soccer.strategies.keepers import charge\n",
        KEEPER.format(0) + "def _draft(view): return 0, 0\ndef distance(a, b): return a - b\n",
        KEEPER.format("aim(view)")
        + "def aim(view):\n    keeper = view.keeper\n    return keeper.y",
        KEEPER.format("_aim(view)") + "def _aim(v): return clamp(v.ball.y)\ndef clamp(y): return y",
        KEEPER.format("min(0, 1, key=cost)") + "def cost(y): return y\n",
        KEEPER.format("keeper(view, 0)[1] if depth else 0"),
        KEEPER.format(0) + "def main(): print(keeper(None))\nif __name__ == '__main__': main()\n",
        "def logged(f): return lambda view: f(view)\n@logged\n" + KEEPER.format(0),
        "def make(x): return lambda view: (x, 0)\nkeeper = make(50)\n",
        "class Keeper:\n    def __call__(self, view): return 50, 0\nkeeper = Keeper()\n",
        "if True:\n    def keeper(view): return 50, 0\n",
    ],
)
def test_only_strategy_is_selected_and_named_for_its_file(code):
    Path("alice.py").write_text(code)
    player = resolve_player("alice.py", "keeper")
    assert (player.name, player.function) == ("alice", "keeper")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def a(view): pass\ndef b(view): pass\n", r"alice\.py has several .*: a, b\. Name one"),
        ("from soccer.strategies.keepers import charge\n", r"alice\.py must define one public"),
        ("def keeper(a, b): return aim(a)\ndef aim(view): pass\n", r"alice\.py:keeper must take"),
    ],
)
def test_ambiguous_or_missing_strategy_is_rejected(code, message):
    Path("alice.py").write_text(code)
    with pytest.raises(soccer.StrategyError, match=message):
        resolve_player("alice.py", "keeper")


def test_function_kind_selects_by_signature():
    Path("mine.py").write_text(
        "def side(view): return 0\ndef pay(before, after, outcome, extra=1): return 0\n"
    )
    assert resolve_function("mine.py", "state").function == "side"
    assert resolve_function("mine.py(extra=2)", "reward").parameters == {"extra": 2}
    Path("rule.py").write_text("def update(agent, step): pass\n")
    assert resolve_function("rule.py", "learner").job == "update"


def test_saved_player_and_its_copy_load_without_the_original():
    Path("alice.py").write_text(KEEPER.format(0))
    expected = soccer.evaluate("near", "alice.py:keeper(depth=5)", 200).outcomes
    soccer.save_player("alice.py(depth=5)", "saved/alice.json")
    Path("alice.py").unlink()
    (copy,) = Path("saved").glob("*/alice.py")
    for spec in ("saved/alice.json", f"{copy}(depth=5)"):
        assert soccer.evaluate("near", spec, 200).outcomes == expected


@pytest.mark.parametrize(
    "spec", ["sway,intercept", "sway,charge(gain=2)", "a.py:k,b.py:k", "homework/*.py"]
)
@pytest.mark.parametrize("name", ["evaluate", "run"])
def test_several_players_get_a_hint_to_vary(command, name, spec):
    status, _, stderr = command(name, "--shooter=near", "--keeper", spec)
    assert status == 2 and '--vary "keeper=' in stderr


@pytest.mark.parametrize(
    ("code", "role", "expected"),
    [
        ("def clamp(v, lo=-7, hi=7): pass\ndef guard(view): pass\n", "keeper", "guard"),
        ("def clamp(v): pass\ndef keeper(v): pass\n", "keeper", "keeper"),
        ("def keeper(view): pass\ndef shooter(view): pass\n", "keeper", "keeper"),
        ("def keeper(view): pass\ndef shooter(view): pass\n", "shooter", "shooter"),
    ],
)
def test_argument_name_and_role_select_among_several_functions(code, role, expected):
    Path("alice.py").write_text(code)
    assert resolve_player("alice.py", role).function == expected


def test_argument_names_select_a_learner():
    Path("rule.py").write_text("def mean(a, b): pass\ndef learn(agent, step): pass\n")
    assert resolve_function("rule.py", "learner").function == "learn"
