"""`diff` keeps a function in one row, with its mark, whichever of its frames are guesses."""

import json

import pytest

CERTAIN = "main;f 9000\nmain;g 1000\n"
SELDOM = "main;f 8800\nmain;f [guess] 200\nmain;g 1000\n"
MOSTLY = "main;f 200\nmain;f [guess] 8800\nmain;g 1000\n"


@pytest.mark.parametrize(
    "pair",
    [(CERTAIN, MOSTLY), (MOSTLY, CERTAIN), (SELDOM, MOSTLY)],
    ids=["gained", "lost", "moved"],
)
def test_a_mark_is_kept_and_is_no_change(cbpfprof, tmp_path, pair):
    for name, text in zip(("a.folded", "b.folded"), pair, strict=True):
        (tmp_path / name).write_text(text)
    result = cbpfprof.run("diff", "a.folded", "b.folded", "--json", "--fail-above", "0")

    rows = {row["symbol"]: row["self"] for row in json.loads(result.stdout)["rows"]}
    assert {name: (row["before"], row["after"]) for name, row in rows.items() if row["after"]} == {
        "f [guess]": (9000, 9000),
        "g": (1000, 1000),
    }
    assert result.returncode == 0
