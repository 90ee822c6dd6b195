import json
import pickle
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import dikast
import pytest
from common import ANSWERS, EVIDENCE, MODELS, command, printed

SOME = ANSWERS[:3] + ANSWERS[30:32]
QUERIES, TEXTS, PASSAGES, REFERENCES = (
    [row[field] for row in SOME] for field in ("query", "answer", "passages", "reference")
)
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi."},
    {"role": "user", "content": "When did it open?"},
]
QUESTIONS = {
    "a": {"type": "noul", "instructions": "Is money owed?"},
    "b": {"type": "choice", "instructions": "Who?", "criteria": {"x": None, "y": "Faults"}},
    "c": {"type": "score", "instructions": "How urgent?", "criteria": ["low", "high"]},
}


def model(name: str, **options: Any) -> dikast.Model:
    return dikast.Model(MODELS / name, cache=False, **options)


def rows(**columns: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def test_each_task_has_the_commands_bits() -> None:
    judge, others = model("llama"), TEXTS[::-1]
    rewards = model("llama-reward").reward(QUERIES, TEXTS, passages=PASSAGES)
    assert rewards.rows == printed(
        "reward", "llama-reward", rows(prompt=QUERIES, response=TEXTS, passages=PASSAGES)
    )
    assert rewards == [row["score"] for row in rewards.rows] and len(set(rewards)) == len(SOME)

    pairs = rows(query=QUERIES, answer_a=TEXTS, answer_b=others, reference=REFERENCES)
    options: dict[str, Any] = {"rubric": "Be kind", "show_reference": True}
    verdicts = judge.judge(QUERIES, TEXTS, others, reference=REFERENCES, **options)
    assert verdicts == [row["p_a"] for row in printed("judge", "llama", pairs, **options)]
    assert judge.rate(QUERIES, TEXTS, rubric=REFERENCES).rows == printed(
        "rate", "llama", rows(query=QUERIES, answer=TEXTS, rubric=REFERENCES)
    )
    assert judge.reward(QUERIES, TEXTS, implicit="sum").rows == printed(
        "reward", "llama", rows(prompt=QUERIES, response=TEXTS), implicit="sum"
    )
    assert judge.fluency(TEXTS) == printed("fluency", "llama", rows(text=TEXTS))
    assert judge.choice(QUERIES, [" yes", " no"]).rows == printed(
        "choice", "llama", rows(prompt=QUERIES, choices=[[" yes", " no"]] * len(SOME))
    )
    state = {"ticket": ["charged twice", 2]}
    [decided] = printed("decide", "llama", [{"state": state, "questions": QUESTIONS}])
    assert judge.decide(state, QUESTIONS) == decided["answers"]
    assert model("bert").rerank(QUERIES[0], TEXTS).rows == printed(
        "rerank", "bert", rows(query=QUERIES[:1] * len(SOME), passage=TEXTS)
    )
    assert model("deberta-v3").nli(REFERENCES, TEXTS) == printed(
        "nli", "deberta-v3", rows(premise=REFERENCES, hypothesis=TEXTS)
    )
    against = model("llama", reference_model=MODELS / "qwen2").reward(QUERIES, TEXTS)
    assert against.rows == printed(
        "reward", "llama", rows(prompt=QUERIES, response=TEXTS), reference_model=MODELS / "qwen2"
    )


def test_conversations_and_rendered_texts_match_transformers() -> None:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder, ours = MODELS / "llama-reward", model("llama-reward")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    theirs = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    chats = [[*CHAT, {"role": "assistant", "content": text}] for text in TEXTS]
    rendered = [tokenizer.apply_chat_template(chat, tokenize=False) for chat in chats]
    inputs = [tokenizer(text, add_special_tokens=False, return_tensors="pt") for text in rendered]
    expected = [theirs(**tokens).logits[0, 0].item() for tokens in inputs]
    rewards = ours.reward(rendered, rendered=True)
    assert rewards == pytest.approx(expected, abs=1e-4)
    assert rewards == ours.reward(chats) == ours.reward(CHAT, TEXTS)
    assert rewards.rows == printed("reward", "llama-reward", rows(text=rendered), rendered=True)
    with pytest.raises(dikast.ModelError, match="no scoring head"):
        model("llama").reward(rendered, rendered=True)


def test_grades_and_evidence_have_the_jobs_bits() -> None:
    def saved(name: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in Path("run", name).read_text().splitlines()]

    answers = [row for row in ANSWERS if row["query_id"] == "en-1"]
    answers.sort(key=lambda row: row["system"])
    Path("criteria.toml").write_text('[criteria.apt]\nquestion = "Is it apt for {{ language }}?"')
    options = {"criteria": "criteria.toml", "only": "apt,faithfulness,correctness"}
    command("grade", "-", rows=answers, judge=MODELS / "llama", probes=0, out="run", **options)
    for row, job in zip(
        model("llama").score("grade", answers, **options), saved("grades.jsonl"), strict=True
    ):
        assert row["grades"] == {name: job[name] for name in ("apt", "correctness", "faithfulness")}

    command("arena", "-", rows=answers, features="none", probes=0, out="run", overwrite=True, **EVIDENCE)
    scored = dikast.Model("evidence", **EVIDENCE).score("reward", answers)
    by_system = {answer["system"]: row["score"] for answer, row in zip(answers, scored, strict=True)}
    verdicts = saved("verdicts.jsonl")
    assert len(verdicts) == 15
    for verdict in verdicts:
        assert verdict["scores"] == [by_system[verdict["model_a"]], by_system[verdict["model_b"]]]


def test_an_unscored_row_is_none_with_a_reason_and_each_call_warns_for_itself() -> None:
    judge = model("llama", max_tokens=120)
    for _ in range(2):
        with pytest.warns(dikast.DikastWarning) as given:
            rewards = judge.reward("Why?", ["Because.", "", "word " * 200])
        assert [reward is None for reward in rewards] == [False, True, False]
        assert rewards.reasons == [None, "the response is empty", None]
        assert rewards.rows[2]["cut_tokens"] > 0
        assert [str(warning.message) for warning in given] == [
            "1 of 3 rows were cut to 120 tokens",
            "1 of 3 rows went unscored: the response is empty",
        ]
        assert given[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert judge.reward("Why?", "Because.") == rewards[:1]
    assert pickle.loads(pickle.dumps(rewards)).reasons == rewards.reasons


@pytest.mark.parametrize("bad", [None, float("nan"), b"bytes", "\ud800", [{"role": "user", "content": "?"}]])
def test_a_bad_row_is_named(bad: Any) -> None:
    for scorer in (model("llama-reward"), dikast.Model("evidence", **EVIDENCE)):
        if isinstance(bad, list) and scorer.name == "evidence":
            continue
        with pytest.raises(dikast.InputError, match=r"rows, row 3 \(index 2\)") as caught:
            scorer.reward("Why?", ["a", "b", bad])
        assert pickle.loads(pickle.dumps(caught.value)).row == 2


def test_other_faults_are_typed() -> None:
    rewarder = model("llama-reward")
    assert rewarder.reward([], []) == []
    with pytest.raises(dikast.ModelError, match="nowhere"):
        dikast.Model("./nowhere")
    with pytest.raises(dikast.ModelError, match="language model"):
        rewarder.fluency("text")
    with pytest.raises(dikast.UsageError, match="similar argument exists: '--device'"):
        model("llama", devise="cpu")
    with pytest.raises(dikast.UsageError, match="2 for `prompt`, 1 for `response`"):
        rewarder.reward(["a", "b"], ["c"])
    with pytest.raises(dikast.UsageError, match="--template does not apply"):
        rewarder.reward("a", "b", template=MODELS / "llama/rerank.jinja")
    with pytest.raises(dikast.UsageError, match="--where applies to files"):
        rewarder.reward("a", "b", where="prompt=c")


def test_threads_get_their_own_scores_and_warnings() -> None:
    rewarder = model("llama-reward")
    responses = [f"Reply {at}" if at % 16 else f"<think>{at}</think>Yes" for at in range(128)]
    expected = rewarder.reward("Why?", responses)

    def one(at: int) -> float | str | None:
        try:
            return rewarder.reward("Why?", [responses[at]])[0]
        except dikast.DikastWarning as warning:
            return str(warning)[:39]

    with warnings.catch_warnings(), ThreadPoolExecutor(16) as pool:
        warnings.simplefilter("error")
        found = list(pool.map(one, range(128)))
    assert found == [
        expected[at] if at % 16 else "Some responses hold a model's reasoning" for at in range(128)
    ]


def test_it_stays_loaded_pickles_and_closes(monkeypatch: pytest.MonkeyPatch) -> None:
    shutil.copytree(MODELS / "llama-reward", "copy")
    with dikast.Model("copy", cache=False, max_tokens=100) as rewarder:
        folder = Path("copy").absolute()
        monkeypatch.chdir("/")
        first = rewarder.reward(QUERIES, TEXTS)
        assert pickle.loads(pickle.dumps(rewarder)).reward(QUERIES, TEXTS) == first
        shutil.rmtree(folder)
        assert rewarder.reward(QUERIES, TEXTS) == first
    with pytest.raises(dikast.UsageError, match="closed"):
        rewarder.reward(QUERIES, TEXTS)


def test_a_cap_on_memory_changes_no_score_and_refuses_weights_that_do_not_fit() -> None:
    texts = [text * 4 for text in TEXTS]
    capped = model("llama-reward", max_memory="2MB").reward(QUERIES, texts)
    assert capped == model("llama-reward").reward(QUERIES, texts)
    with pytest.raises(dikast.ModelError, match="--max-memory allows"):
        model("llama-reward", max_memory=10_000)
    with pytest.raises(dikast.UsageError, match="a size such as"):
        model("llama-reward", max_memory="lots")
