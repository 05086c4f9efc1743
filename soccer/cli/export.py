"""The command `export`."""

from pathlib import Path

import soccer
from soccer.cli.options import Integer, redirect_user_output


def export_policy(
    policy: Path,
    /,
    *,
    out: Path = Path("policy.h"),
    prefix: str | None = None,
    vectors: Integer = 1_000,
) -> None:
    """Write a saved policy as a header for C and C++, with test vectors beside it.

    Args:
        policy: The .json file of a policy.
        out: The header to write. The test vectors go to NAME_vectors.csv.
        prefix: The start of every C name in the header. Default: the header's name.
        vectors: The number of test vectors.
    """
    with redirect_user_output():
        header, vector_file = soccer.export_policy(policy, out, prefix=prefix, vector_count=vectors)
    print(f"Wrote {header} and {vector_file}.")
