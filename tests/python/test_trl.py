import pickle
from typing import Any

import datasets
import dikast
import pytest
import torch
import trl
from common import ANSWERS, EVIDENCE, MODELS
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

QUERIES = [row for row in ANSWERS if row["system"] == "thorough"][:4]


def trained(rewards: list[Any], is_chat: bool, **options: Any) -> list[dict[str, float]]:
    """The logs of three steps."""
    policy = AutoModelForCausalLM.from_pretrained(MODELS / "llama", dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODELS / "llama")
    before = [weight.detach().clone() for weight in policy.parameters()]
    rows = [
        row | {"prompt": [{"role": "user", "content": row["query"]}] if is_chat else row["query"]}
        for row in QUERIES
    ]
    config = trl.GRPOConfig(
        "out",
        max_steps=3,
        num_generations=4,
        per_device_train_batch_size=8,
        max_completion_length=12,
        learning_rate=1e-3,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        bf16=False,
    )
    data = datasets.Dataset.from_list(rows)
    trainer = trl.GRPOTrainer(policy, rewards, config, data, processing_class=tokenizer, **options)
    trainer.train()
    assert any(not torch.equal(old, new) for old, new in zip(before, policy.parameters(), strict=True))
    return trainer.state.log_history[:3]


@pytest.mark.parametrize("is_chat", [True, False])
def test_grpo_logs_the_rewards_of_trls_own_reward_model(is_chat: bool) -> None:
    folder = MODELS / "llama-reward"
    theirs = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    ours = dikast.RewardFunction(folder, name="ours", rendered=not is_chat, columns={"passages": None})
    for log in trained([ours, theirs], is_chat):
        assert log["rewards/ours/std"] > 0
        assert log["rewards/ours/mean"] == pytest.approx(log["rewards/llama-reward/mean"], abs=1e-4)


def test_grpo_takes_steps_with_criteria_and_evidence() -> None:
    judge = dikast.RewardFunction(MODELS / "llama", criteria=["Does it say {{ reference }}?", "relevance"])
    for log in trained([judge, dikast.RewardFunction("evidence", **EVIDENCE)], is_chat=True):
        assert 0 < log["rewards/llama/mean"] < 1 and 0 <= log["rewards/evidence/mean"] <= 1


def test_criteria_read_the_data_sets_columns() -> None:
    model = dikast.Model(MODELS / "llama")
    criteria = {
        "apt": "Is it apt for {{ product }}?",
        "deep": {"question": "How deep?", "levels": ["no", "yes"]},
    }
    reward = pickle.loads(pickle.dumps(dikast.RewardFunction(model, criteria=criteria)))
    completions = ["It opened in 1914.", "", "Hats.", "<think>Still"]
    columns: dict[str, Any] = {"product": ["canals", "canals", None, "hats"], "answer": ["1914"] * 4}
    rewards = reward(["When?"] * 4, completions, trainer_state=object(), image=[object()] * 4, **columns)
    expected = model.grade("When?", completions[:2], criteria=criteria, meta={"product": "canals"})
    assert rewards[:2] == [(row["grades"]["apt"] + row["grades"]["deep"]) / 2 for row in expected.rows]
    assert rewards[2:] == [None, None] and rewards.reasons[2] == "apt: the row has no `product`"

    correct = dikast.RewardFunction(model, criteria="correctness", columns={"reference": "answer"})
    [grades] = model.grade("When?", "Hats.", reference="1914", only="correctness")
    assert grades and correct(["When?"], ["Hats."], answer=["1914"]) == [grades["correctness"]]
    assert correct(["When?"], ["Hats."], answer=[None]).reasons == ["no criterion applies to it"]


def test_a_rollout_with_tools_is_scored_unless_it_was_cut_off() -> None:
    call = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "search", "arguments": {"for": "canal"}}}],
    }
    steps = [call, {"role": "tool", "content": "1914"}]
    completions = [[*steps, {"role": "assistant", "content": "In 1914."}], steps, []]
    for reward in (
        dikast.RewardFunction(MODELS / "llama-reward"),
        dikast.RewardFunction("evidence", **EVIDENCE),
    ):
        rewards = reward([[{"role": "user", "content": "When?"}]] * 3, completions, passages=["In 1914."] * 3)
        assert rewards[0] is not None and rewards[1:] == [None, None]
        assert rewards.reasons[1] == "it does not end with a reply"


def test_what_cannot_work_is_refused_before_the_training() -> None:
    with pytest.raises(dikast.ModelError, match="language model"):
        dikast.RewardFunction(MODELS / "llama-reward", criteria="Is it apt?")
    with pytest.raises(dikast.UsageError, match="no criterion `apt`"):
        dikast.RewardFunction(MODELS / "llama", criteria="apt")
    with pytest.raises(dikast.UsageError, match="needs a language model"):
        dikast.RewardFunction("evidence", criteria="Is it apt?", **EVIDENCE)


def test_real_evidence_prefers_the_supported_answer() -> None:
    rows = {row["system"]: row for row in ANSWERS if row["query_id"] == "en-1"}
    completions = [rows[system]["answer"] for system in ("thorough", "evasive", "fabricator")]
    query = rows["thorough"]
    reward = dikast.RewardFunction("evidence", preset="small")
    supported, abstaining, invented = reward(
        [query["query"]] * 3, completions, passages=[query["passages"]] * 3
    ).rows
    assert supported["score"] > abstaining["score"] > invented["score"]
