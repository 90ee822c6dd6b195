"""DeepEval and Inspect. Every metric is given its model, since DeepEval's default is a hosted service."""

import asyncio
import math
from typing import Any

import dikast
import inspect_ai
import pytest
from common import ANSWERS, MODELS
from deepeval.metrics import AnswerRelevancyMetric, FaithfulnessMetric
from deepeval.models.system_one import schema
from deepeval.test_case import LLMTestCase
from dikast.deepeval import SystemOneModel
from dikast.inspect_ai import model_score
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model

SOME = ANSWERS[:4]


@pytest.mark.parametrize("kind", [FaithfulnessMetric, AnswerRelevancyMetric])
def test_a_deepeval_metric_runs_on_decide(kind: Any) -> None:
    judge = SystemOneModel("HuggingFaceTB/SmolLM2-135M-Instruct")

    def measured(row: dict[str, Any], is_async: bool) -> float:
        metric = kind(system_one_model=judge, eval_mode="system_one", async_mode=is_async)
        passages = [passage["text"] for passage in row["passages"]]
        return metric.measure(
            LLMTestCase(input=row["query"], actual_output=row["answer"], retrieval_context=passages)
        )

    first, other = measured(SOME[0], False), measured(SOME[3], False)
    assert 0 < first < 1 and first != other and first == measured(SOME[0], True)


def test_deepeval_gets_the_answers_of_decide() -> None:
    model = dikast.Model(MODELS / "llama", max_tokens=400)
    questions = {
        "a": schema.NoulQuestion(instructions="Owed?", true="It is"),
        "b": schema.ChoiceQuestion(instructions="Who?", options={"x": None, "y": "Faults"}),
        "c": schema.ScoreQuestion(instructions="Urgent?", levels=["low", "high"]),
    }
    ours = model.decide(
        "Charged twice",
        {
            "a": {"type": "noul", "instructions": "Owed?", "criteria": {"true": "It is"}},
            "b": {"type": "choice", "instructions": "Who?", "criteria": {"x": None, "y": "Faults"}},
            "c": {"type": "score", "instructions": "Urgent?", "criteria": ["low", "high"]},
        },
    )
    answers, _ = asyncio.run(SystemOneModel(model).a_decide("Charged twice", questions))
    assert ours and answers.nouls["a"].probability == ours["a"]["noul"]
    assert answers.choices["b"].probabilities == ours["b"]["probabilities"]
    assert answers.scores["c"].probabilities[1] == ours["c"]["probabilities"]["1"]
    with pytest.raises(dikast.RunError, match="never cut"):
        SystemOneModel(model).decide({"text": "word " * 500}, questions)


def test_an_inspect_task_is_scored(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("INSPECT_TRACE_FILE", "trace.log")
    samples = [
        Sample(row["query"], target=row["reference"], metadata={"passages": row["passages"]}) for row in SOME
    ]
    texts = [row["answer"] for row in SOME[:3]] + ["<think>Still"]
    outputs = [ModelOutput.from_content("mockllm/model", text) for text in texts]
    for output in outputs:
        # The stand-in would otherwise download a tokenizer to count with.
        output.usage = ModelUsage()
    judge, criteria = dikast.Model(MODELS / "llama"), ["correctness", "faithfulness"]
    task = inspect_ai.Task(
        samples, scorer=[model_score(judge, criteria), model_score(str(MODELS / "llama-reward"))]
    )
    policy = get_model("mockllm/model", custom_outputs=outputs)
    [log] = inspect_ai.eval(task, policy, display="none", log_dir="logs", max_samples=1)
    assert log.status == "success", log.error

    graded, rewarded = zip(*(sample.scores.values() for sample in log.samples), strict=True)
    columns = {"passages": SOME[0]["passages"], "reference": SOME[0]["reference"]}
    for text, grade, reward in zip(texts[:3], graded, rewarded, strict=False):
        assert [grade.metadata["grades"]] == judge.grade(SOME[0]["query"], text, only=criteria, **columns)
        rewarder = dikast.Model(MODELS / "llama-reward")
        assert [reward.value] == rewarder.reward(SOME[0]["query"], text, passages=columns["passages"])
    assert math.isnan(graded[3].value) and "no answer" in graded[3].explanation
    assert log.results.scores[0].metrics["mean"].value == pytest.approx(
        sum(it.value for it in graded[:3]) / 3
    )
