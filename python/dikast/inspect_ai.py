"""A scorer for Inspect."""

import os
from typing import Any

from anyio import to_thread
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
from inspect_ai.solver import TaskState

from ._model import Model
from ._reward import Criteria, RewardFunction


@scorer(metrics=[mean(), stderr()])
def model_score(
    model: Model | str | os.PathLike[str], criteria: Criteria | None = None, **options: Any
) -> Scorer:
    """Scores each output as a `dikast.RewardFunction` with these arguments would: by a reward model, by a
    judge with `criteria`, or by `evidence`.

    A sample's target is the `reference`, and its metadata are the other columns, such as `passages`.
    """
    reward = RewardFunction(model, criteria=criteria, **options)

    async def score(state: TaskState, target: Target) -> Score:
        turns = [turn.model_dump(mode="json", exclude_none=True) for turn in state.messages]
        prompt = turns[:-1] if turns[-1]["role"] == "assistant" else turns
        data = {"reference": list(target)} | state.metadata
        columns = {name: [value] for name, value in data.items() if name not in ("prompts", "completions")}
        answer = state.output.completion
        [row] = (await to_thread.run_sync(lambda: reward([prompt], [answer], **columns))).rows
        if "unscored" in row:
            return Score.unscored(answer=answer, explanation=row["unscored"])
        details = {key: row[key] for key in ("grades", "cut_tokens") if key in row}
        return Score(value=row["score"], answer=answer, metadata=details or None)

    return score
