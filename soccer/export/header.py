"""Writing a policy as one self-contained header for C and C++."""

import math
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from soccer import limits
from soccer.engine.geometry import EPSILON
from soccer.errors import SoccerError, require_count
from soccer.export.vectors import build_vectors, reads_velocity
from soccer.files import PathLike, require_writable
from soccer.output_directory import OutputDirectory, compute_checksum
from soccer.players.models import FixedMove, Mixture, Policy
from soccer.players.packing import pack_policy
from soccer.players.serialization import load_player
from soccer.rules.parameters import Parameters

HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx")
# The built-in features that the template computes. Any others are inputs of the header.
COMPUTED_FEATURES = ("positions", "close_range", "continuous")
# C++ reserves names with a leading or a double underscore.
_PREFIX_PATTERN = re.compile(r"[A-Za-z](_?[A-Za-z0-9])*")


def export_policy(
    policy: Policy | PathLike,
    out: PathLike = "policy.h",
    *,
    prefix: str | None = None,
    vector_count: int = 1_000,
) -> tuple[Path, Path]:
    """Write a policy as a header for C99 and C++, with test vectors beside it.

    None of the policy's code runs. A file that the user wrote or edited is never replaced.

    Args:
        policy: A `Policy`, or the path of its .json file.
        out: The header to write. The test vectors go to NAME_vectors.csv in its directory.
        prefix: The start of every C name in the header. By default, the stem of `out`.
        vector_count: The number of test vectors.

    Returns:
        The paths of the header and of the test vectors.
    """
    require_count("vector_count", vector_count, limits.MAX_TEST_VECTORS)
    policy, header_path = _require_exportable(policy), Path(out)
    if header_path.suffix.lower() not in HEADER_SUFFIXES:
        raise SoccerError(f"out must end in one of {', '.join(HEADER_SUFFIXES)}, not '{out}'.")
    if prefix is None:
        prefix = "_".join(re.findall("[A-Za-z0-9]+", header_path.stem)).lower() or "policy"
        prefix = f"policy_{prefix}" if prefix[0].isdigit() else prefix
    if not (isinstance(prefix, str) and _PREFIX_PATTERN.fullmatch(prefix)):
        raise SoccerError(
            "prefix must start with an ASCII letter, and continue with letters and digits that "
            f"single underscores may separate, not {prefix!r}."
        )
    vector_path = header_path.with_name(f"{header_path.stem}_vectors.csv")
    require_writable(header_path)
    output, input_kind = OutputDirectory(header_path.parent), _get_input_kind(policy)
    output.require_replaceable(header_path, vector_path)
    header = _render_header(policy, input_kind, prefix)
    vectors = build_vectors(policy, input_kind, int(vector_count))
    return output.write_file(header_path, header), output.write_file(vector_path, vectors)


def _require_exportable(spec: object) -> Policy:
    """Return the policy that `spec` is or names, or raise `SoccerError` for any other player."""
    is_file = isinstance(spec, str | Path) and Path(spec).suffix.lower() == ".json"
    player = load_player(str(spec)) if is_file else spec
    if isinstance(player, Mixture):
        raise SoccerError(
            f"policy must be one policy, but {player.name!r} is a mixture. Export each policy in "
            "its `players` with soccer.export_policy, and draw one per episode by its `weights`."
        )
    if not isinstance(player, Policy):
        actual = str(spec) if isinstance(spec, Path) else spec
        raise SoccerError(
            f"policy must be a trained policy or its .json file, not {actual!r:.80}. "
            "A strategy is code and has no table to export."
        )
    if player.role == "shooter" and not all(isinstance(a, FixedMove) for a in player.actions):
        raise SoccerError(f"The actions of the shooter {player.name!r} must all be fixed moves.")
    return player


def _get_input_kind(policy: Policy) -> str:
    """Return "zones" or one of `COMPUTED_FEATURES`, or else "state" or "features" as the input."""
    if not (function := policy.state):
        return "zones"
    is_computed = not function.source and function.function in COMPUTED_FEATURES
    return function.function if is_computed else function.job


def _render_header(policy: Policy, input_kind: str, prefix: str) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quote"] = _quote_text
    return environment.get_template("policy.h.jinja").render(
        policy=policy,
        rules=policy.parameters or Parameters(),
        grid=pack_policy(policy)[0][0]["grid"],
        input_kind=input_kind,
        reads_velocity=reads_velocity(policy, input_kind),
        prefix=prefix,
        # With it in the include guard, two policies with one prefix cause a compile error.
        digest=compute_checksum(policy.q_values.tobytes()).upper(),
        pi=math.pi,
        epsilon=EPSILON,
    )


def _quote_text(text: str) -> str:
    """Return `text` as a C string literal in ASCII, without trigraphs or comment delimiters."""
    unsafe = rb'[^ -~]|["\\?*]'
    data = text.encode(errors="backslashreplace")
    return f'"{re.sub(unsafe, lambda match: b"\\%03o" % match[0][0], data).decode()}"'
