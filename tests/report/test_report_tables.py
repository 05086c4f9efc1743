"""Escaping of arbitrary names in LaTeX tables."""

import pytest

from soccer.report.tables import escape_latex


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Q(λ) ε≥0.1", r"Q(\ensuremath{\lambda}) \ensuremath{\varepsilon}\ensuremath{\geq}0.1"),
        ("50% a_b & ~c", r"50\% a\_b \& \textasciitilde{}c"),
        ("[a]--b|\n−1", r"{[}a]-\kern0pt-b$|$ $-$1"),
        ("e\N{COMBINING ACUTE ACCENT} 5°C", r"\'e 5\textdegree{}C"),
        ("Qₜ⁻¹ ⅓", r"Q\textsubscript{t}\textsuperscript{$-$}\textsuperscript{1} 1/3"),
        ("守门员（λ） Яшин", r"守门员（\ensuremath{\lambda}） Яшин"),
    ],
)
def test_escape_latex_converts_symbols_to_portable_commands(name, expected):
    assert escape_latex(name) == expected
