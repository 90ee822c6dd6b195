import json
from pathlib import Path
from typing import Any

import datasets
import dikast
import pandas
import polars
import pytest
from common import ANSWERS, MODELS, SAMPLE, command

QUICK: dict[str, Any] = {"judge": "longest", "features": "text"}
VOTES = [
    {
        "query_id": query,
        "model_a": a,
        "model_b": b,
        "winner": "model_a" if (query + len(b)) % 4 else "model_b",
    }
    for query in range(30)
    for a, b in [("ash", "birch"), ("ash", "<b>elm"), ("birch", "<b>elm")]
]


def saved(name: str, rows: list[Any]) -> str:
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def test_every_kind_of_table_gives_the_commands_arena(capfd: pytest.CaptureFixture[str]) -> None:
    expected, frame = command("arena", SAMPLE, out="command", **QUICK), pandas.DataFrame(ANSWERS)
    dataset = datasets.Dataset.from_list(ANSWERS)
    tables: list[Any] = [
        SAMPLE,
        ANSWERS,
        iter(ANSWERS),
        frame.set_index(["query_id", "system"]),
        dataset,
        dataset.to_pandas(),
    ]
    tables += [
        frame.to_dict("list"),
        polars.DataFrame(ANSWERS),
        [frame[:20], ANSWERS[20:50], saved("rest.jsonl", ANSWERS[50:])],
    ]
    for table in tables:
        assert dikast.arena(table, **QUICK).to_dict() == expected
    assert capfd.readouterr() == ("", "")

    result = dikast.arena(frame, out=Path("run"), **QUICK)
    assert json.loads(Path("run/leaderboard.json").read_text()) == result.to_dict()
    assert list(result.to_pandas().strength) == [system["strength"] for system in expected["systems"]]
    assert dikast.arena(frame, out="run", **QUICK)["systems"] == expected["systems"]
    assert command("verify", "run")["passed"]
    with pytest.raises(dikast.DikastError, match="overwrite"):
        dikast.arena(frame[:20], out="run", **QUICK)

    gate = dikast.compare(result, "concise", "thorough", require="better")
    assert gate.to_dict() == command("compare", "run", "concise", "thorough", require="better")
    assert gate.passed is False and "FAILED" in gate._repr_html_() and len(gate.to_pandas()) == 1


def test_rank_takes_keywords_as_flags_and_shows_a_table() -> None:
    frame = pandas.DataFrame(VOTES).rename(columns={"winner": "outcome"})
    frame.loc[0, "outcome"] = None
    with pytest.warns(dikast.DikastWarning, match="no winner|unscored"):
        result = dikast.rank(
            frame, map={"winner": "outcome"}, hard=True, position=False, bootstrap=200, seed=None
        )
    file = saved("votes.jsonl", [VOTES[0] | {"winner": None}, *VOTES[1:]])
    assert result.to_dict() == command("rank", file, hard=True, bootstrap=200)
    assert "<table>" in result._repr_html_() and "&lt;b&gt;elm" in result._repr_html_()
    assert "95% interval" in repr(result)

    Path("dikast.toml").write_text("bootstrap = 0")
    assert dikast.rank(VOTES)["systems"][0]["low"] is not None
    assert dikast.rank(VOTES, config="dikast.toml")["systems"][0]["low"] is None


def test_grade_audit_and_claims_are_the_commands() -> None:
    some, shared = ANSWERS[:12], {"no_cache": True}
    file, judge = saved("answers.jsonl", some), MODELS / "llama"
    Path("criteria.toml").write_text('[criteria.apt]\nquestion = "Is it apt?"')
    options: dict[str, Any] = {"judge": judge, "only": "apt", "probes": 0, **shared}
    grades = dikast.grade(some, criteria={"apt": "Is it apt?"}, out="new", **options)
    assert grades.to_dict() == command("grade", file, criteria="criteria.toml", out="old", **options)
    assert list(grades.to_pandas().columns) == ["system", "criterion", "mean", "low", "high", "count"]
    compared = dikast.compare(grades, against="old", criterion="apt", system="concise")
    assert compared["difference"] == 0

    pairs = [{"prompt": row["query"], "chosen": row["reference"], "rejected": row["answer"]} for row in some]
    options = {"model": MODELS / "llama-reward", **shared}
    audit = dikast.audit(pairs, **options)
    assert audit["models"] == command("audit", saved("preferences.jsonl", pairs), **options)["models"]
    assert len(audit.to_pandas()) == 1

    options = {"verifier": MODELS / "deberta-v3", **shared}
    claims = dikast.claims(some, metrics=["info", "rouge"], **options)
    assert (
        claims["systems"] == command("claims", predictions=file, metrics="info,rouge", **options)["systems"]
    )
    table = claims.to_pandas().set_index(["system", "metric"])
    assert table.value["concise", "rouge1_f1"] == claims["systems"]["concise"]["rouge1_f1"]
    assert all("<table>" in result._repr_html_() for result in (grades, compared, audit, claims))


def test_faults_are_typed_and_name_the_row() -> None:
    bad = [*VOTES[:4], VOTES[4] | {"winner": "perhaps"}]
    with pytest.raises(dikast.InputError, match=r"^verdicts, row 5 \(index 4\): .*perhaps") as caught:
        dikast.rank(pandas.DataFrame(bad))
    assert (caught.value.source, caught.value.row) == ("verdicts", 4)
    with pytest.raises(dikast.InputError) as caught:
        dikast.rank(saved("votes.jsonl", bad))
    assert (caught.value.source, caught.value.line) == ("votes.jsonl", 5)
    with pytest.raises(dikast.InputError, match="^verdicts: .*no rows"):
        dikast.rank(pandas.DataFrame())

    refused: list[tuple[dict[str, Any], str]] = [
        ({"bootstrapp": None}, "similar argument exists: '--bootstrap'"),
        ({"bootstrap": -1}, "`bootstrap`: `-1` is not valid"),
        ({"hard": "yes"}, "`hard`: expected true or false"),
        ({"prior": float("nan")}, "`prior`"),
        ({"language": VOTES}, "`language` does not take rows"),
    ]
    for keywords, words in refused:
        with pytest.raises(dikast.UsageError, match=words):
            dikast.rank(VOTES, **keywords)
    with pytest.raises(dikast.UsageError, match="--shard needs files"):
        dikast.arena(ANSWERS, shard="0/2", out="run")

    with pytest.raises(dikast.RunError, match="--max-unscored") as failed:
        dikast.rank(VOTES + [vote | {"winner": None} for vote in VOTES])
    assert failed.value.result and failed.value.result["unscored"] == len(VOTES)
