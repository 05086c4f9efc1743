"""A Hypothesis strategy for programs made of the operations that the allowlist names.

The grammar mixes types freely, so some programs raise and some are not compiled.
"""

import re
import textwrap

from hypothesis import strategies as st

HEADER = """import enum, math
import numpy as np
from collections import namedtuple
Pair = namedtuple("Pair", "first second")
class Mode(enum.IntEnum):
    WAIT = 0
    RUSH = 1
class Style:
    depth = 2.5
SPOTS, COUNTS, WEIGHTS = [(52, -3), (50.5, 0)], [3, 0, -2], (0.1, 0.2, 0.7)
TABLE, GRID = np.array([0.5, -1.25, 0.0, 3.0]), np.array([[1, 0, 2], [400, -7, 3]])
SCALE, NAME = np.float64(1.5), "far"
def blend(first, second=2, weight=0.5):
    if first > second:
        return first * weight
    return second
def put(values, value):
    values[0] = value
"""
ARGUMENTS = {"strategy": ("view",), "learner": ("agent", "step")}
PARAMETERS = ("depth=2.0", "count=3", "flag=True")
# F is a float, I an int, N either, B a boolean, L a list, T a tuple, A and K arrays of floats and
# ints, W a writable array, and S a statement. Past the maximum depth only leaves are drawn.
LEAVES = {
    "F": "x; y; depth; 0.0; 0.1; -1.5; 2.0; 0.5; 1e-3; Style.depth; math.pi",
    "I": "i; count; 0; 1; 2; -1; 3; 7; Mode.RUSH",
    "N": "x; y; i; z; z; 0; 2; 0.5",
    "B": "b; flag; True; False; x > y; i == 0",
    "L": "t; t; [x, y]; [i, 2, count]",
    "T": "(x, y); WEIGHTS; COUNTS; SPOTS[i % 2]; (z, 1.0)",
    "S": "pass; x = y; z = i; z = x; i += 1; w = x",
}
BRANCHES = {
    "F": """({F} + {N}); ({N} - {F}); ({F} * {N}); ({N} / {N}); ({F} // {N}); ({N} % {F}); (-{F});
        ({F} ** 2); (abs({F}) ** {N}); ({F} ** {I}); pow({F}, {I}); math.pow({N}, {N}); abs({F});
        float({N}); float({B}); math.sqrt({N}); math.fabs({N}); math.exp({N}); math.log({N});
        math.log2({N}); math.log10({N}); math.log1p({N}); math.tanh({N}); math.sin({N});
        math.cos({N}); math.tan({N}); math.asin({N}); math.acos({N}); math.atan({N});
        math.degrees({N}); math.radians({N}); math.atan2({N}, {N}); math.hypot({N}, {N});
        math.hypot(*({F}, {F})); math.copysign({N}, {N}); math.dist(({F}, {F}), SPOTS[0]);
        {L}[{I}]; {T}[{I}]; sum({L}); sum({T}); min({L}); max({T}); divmod({F}, {N})[1];
        sum([v * {N} for v in {L}]); max([v - {N} for v in {T}]); Pair({F}, {I}).first; ({F} * {B});
        min({F}, math.inf); max({F}, math.nan); min(math.nan, {F}); min(float("inf"), {F})""",
    "I": """({I} + {I}); ({I} - {I}); ({I} * {I}); ({I} // {I}); ({I} % {I}); ({I} ** {I}); (-{I});
        ({I} & {I}); ({I} | {I}); ({I} ^ {I}); int({N}); int({B}); round({N}); math.floor({N});
        math.ceil({N}); math.trunc({N}); abs({I}); len({L}); ({B} + {B}); ({B} - {B}); (-{B});
        ({I} + {B}); ({B} * {I}); COUNTS[{I}]; divmod({I}, {I})[0]; ord(NAME[{I}]); min({I}, {I});
        t.index({N}); [{B}, {B}].index(False);
        sum([v > {N} for v in {L}]); ({I} * 3037000500 * 3037000500 % 1000);
        len(list(range({I} % 5)))""",
    "N": """{F}; {F}; {F}; {I}; {I}; ({N} if {B} else {N}); min({N}, {N}); max({N}, {N}, {N}); (-z);
        ({N} * {N}); ({N} or {N}); ({N} and {N}); blend({N}); blend({N}, weight={N});
        ({N} ** {N}); (z := i); w; (0 if best is None else best)""",
    "B": """({N} < {N}); ({N} <= {N}); ({N} > {N} >= {N}); ({N} == {N}); ({N} != {N}); (not {N});
        ({B} and {B}); ({B} or {B}); (not {B}); ({B} & {B}); ({B} | {B}); ({B} ^ {B}); bool({N});
        ({B} == {B}); ({N} in (0, 1, 2)); ({N} not in WEIGHTS); ({N} in {L}); (NAME == "far");
        (best is not None); bool({L}); math.isfinite({N});
        math.isinf({N}); math.isnan({F}); any([v > {N} for v in {L}]); all([{B}, {B}])""",
    "L": """[{N}, {N}]; [{F}, {F}, {F}]; ({L} + {L}); ([{F}] * ({I} % 4)); t[{I}:]; list(WEIGHTS);
        [{N} for i in range(3)]; [x for x in {L} if {B}]; [v * u for v, u in zip({L}, {T})]""",
    "T": "({F}, {F}); ({I}, {I}); WEIGHTS[1:]; (({F}, {I}) if {B} else ({I}, {F}))",
    "S": """x = {F}; y = {F}; z = {N}; i = {I}; b = {B}; w = {N}; z = {I} and {B};
        best = {F}; x, y = y, {F};
        x += {N}; y -= {N}; z *= {N}; x /= {N}; i //= {I}; i %= {I}; z **= {I}; b &= {B}; b |= {B};
        b ^= {B}; t.append({N}); t[{I}] = {N}; t[{I}] += {N}; put(t, {N}); t = {L}; x, y = {L};
        assert {B}; y: float = {F}; if {B}:{S}; if {N}:{S}~else:{S}; if {B}:{S}~elif {B}:{S};
        if {B}:~    raise ValueError(x); for i in range({I} % 4):{S}; for w in {T}:{S};
        for i, y in enumerate(t[:3], 1):{S}~    if {B}: break~else:{S};
        for x, y in SPOTS:~    if {B}: continue{S}; while n < 3:~    n += 1{S};
        try:{S}~except ZeroDivisionError:{S}; if {B}:~    return x, i;
        match {I}:~ case 0 | 2:{S}~ case Mode.RUSH if {B}:{S}~ case w:{S}""",
}
NUMPY_LEAVES = {"F": "SCALE", "A": "TABLE; {W}; {W}", "K": "GRID[i % 2]"}
NUMPY_BRANCHES = {
    "F": """{A}[{I}]; {W}[1]; {W}[0]; {A}.max(); {A}.min(); {A}.sum(); {A}.mean(); sum({A});
        max({A}); np.max({L}); np.min({A}); np.sum({L}); np.mean({T}); np.mean({K}); np.abs({N});
        np.sqrt({N}); np.sign({N}); np.floor({F}); np.ceil({F}); np.clip({N}, {N}, {N});
        np.minimum({N}, {N}); np.maximum({N}, {N}); np.degrees({N}); np.radians({N});
        np.deg2rad({N}); np.rad2deg({N}); np.interp({N}, (-1.0, 0.5, 3.0), WEIGHTS)""",
    "I": """{K}[{I}]; GRID[{I}, {I}]; {K}.sum(); {K}.max(); {A}.argmax(); {A}.argmin(); {A}.size;
        {A}.shape[0]; np.argmax({L}); np.argmin({A}); np.sign({I}); np.clip({I}, 0, 2)""",
    "B": "({A}[0] > {N}); ({W}[1] <= {N}); ({K}[0] == {I})",
    "A": """({A} + {A}); ({A} - {N}); ({N} * {A}); ({A} / {N}); ({K} / {N}); (-{A}); np.abs({A});
        np.sqrt({A}); np.array({L}); np.array({T}); {A}.copy();
        ({K} * {N}); ({N} - {K}); np.maximum({A}, {N}); {A}[::-1]; {A}[{I}:]""",
    "K": "({K} + {I}); ({I} - {K}); ({K} * {K}); np.abs({K})",
    "S": """{W}[{I}] = {N}; {W}[0] += {N}; {W}[1] = {B}; {W}[:2] = {F}, {F}; {W}[:] = {A};
        {W}[1:] += {W}[:-1]; {W}[1:] = {W}[:-1]; put({W}, {N}); for y in {A}:{S};
        a = {W}~a *= {N}; a = {A}~a[0] = {N}~x = a[0]; a = {A}~a /= {N}~y = a[-1];
        a = {W}~a -= {A}""",
}
LEAVES_BY_KIND = {
    "strategy": {
        "F": "view.ball.x; view.keeper.y; view.random(); view.time; view.heading",
        "B": "view.shot",
        "T": "view.ball",
        "W": "view.memory[:4]; view.memory[4:]",
    },
    "learner": {
        "F": "step.reward; agent.alpha; agent.random(); agent.q[step.state, step.action]",
        "I": "step.state; agent.randrange(3); agent.visits[step.state, 1]; agent.best(1)",
        "K": "agent.visits[step.state]",
        "W": "agent.q[step.state]; agent.q[step.next_state]; agent.memory[0, :, 1]",
        "S": "agent.visits[1, i] += 1; agent.memory[:, :, 1] *= x; agent.buffer[1, :5] = step",
    },
}
PRELUDES = {
    "strategy": "x, y, i = view.ball.x, view.ball.y, int(view.time)",
    "learner": "x, y, i = step.reward, step.discount, step.action",
}
# A program defines only the variables that it uses, since each adds compile time.
VARIABLES = {
    "z": "z = i",
    "b": "b = x > 1",
    "n": "n = 0",
    "t": "t = [x, 0.3, y]",
    "w": "if x < 9: w = y",
    "best": "best = None~if y < 0: best = x",
}
RESULTS = {"z": "float(z)", "b": "float(b)", "t": "t[-1]"}


def parse_rules(*tables):
    rules = {}
    for table in tables:
        for symbol, text in table.items():
            rules.setdefault(symbol, []).extend(re.split(r";\s+", text))
    return rules


@st.composite
def generate_programs(draw):
    """Draw the kind of a function named `program`, and the text of its module."""
    function_kind, choose = draw(st.sampled_from([*ARGUMENTS])), draw(st.randoms()).choice
    uses_numpy = function_kind == "learner" or draw(st.booleans())
    leaves = parse_rules(LEAVES, LEAVES_BY_KIND[function_kind], *[NUMPY_LEAVES] * uses_numpy)
    branches = parse_rules(BRANCHES, *[NUMPY_BRANCHES] * uses_numpy)

    def expand_template(template, depth):
        def expand_placeholder(regex_match):
            symbol = regex_match[1]
            is_leaf = depth <= 0 or symbol not in branches or choose(range(4)) == 0
            text = expand_template(
                choose(leaves[symbol] if is_leaf else branches[symbol]), depth - 1
            )
            return "\n" + textwrap.indent(text, "    ") if symbol == "S" else text

        return re.sub(r"\{(\w)\}", expand_placeholder, template.replace("~", "\n"))

    body, result = (
        expand_template("{S}" * choose((1, 1, 2)), 3),
        expand_template("float({N})", choose((1, 2, 3))),
    )
    names = set(re.findall(r"(?<![.\w])\w+", f"{body} {result}"))
    prelude = "~".join(
        [PRELUDES[function_kind], *(VARIABLES[name] for name in VARIABLES if name in names)]
    )
    results = ", ".join([result, *(RESULTS[name] if name in names else "0.0" for name in RESULTS)])
    lines = f"~{prelude}{body}~return float(x), float(y), float(i), {results}"
    lines = lines.replace("~", "\n    ")
    parameters = [pair for pair in PARAMETERS if pair.partition("=")[0] in names]
    signature = ", ".join([*ARGUMENTS[function_kind], *parameters])
    return function_kind, f"{HEADER}def program({signature}):{lines}\n"
