"""Runs DeepEval's metrics on a local model, with no generation. It needs DeepEval 4.3 or later."""

from __future__ import annotations

import asyncio
import os
from typing import Any

from deepeval.models.base_model import DeepEvalBaseSystemOneModel
from deepeval.models.system_one import schema

from ._errors import RunError
from ._model import Model, model_of


def as_json(question: Any) -> dict[str, Any]:
    criteria: Any
    if isinstance(question, schema.NoulQuestion):
        kind, criteria = "noul", {"true": question.true, "false": question.false}
    elif isinstance(question, schema.ChoiceQuestion):
        kind, criteria = "choice", question.options
    else:
        kind, criteria = "score", question.levels
    return {"type": kind, "instructions": question.instructions, "criteria": criteria}


class SystemOneModel(DeepEvalBaseSystemOneModel):
    """For a metric's `system_one_model`, with `eval_mode="system_one"`.

    `model` is a `dikast.Model`, or a name with its `options`. `template` is as in `Model.decide`.
    """

    # DeepEval would otherwise hold each request to the limits of a hosted model.
    max_state_tokens = max_request_tokens = None

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        *,
        template: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self._model, self._template = model_of(model, options), template
        self._model.score("decide", [], template=template)
        super().__init__(self._model.name)

    def load_model(self) -> Model:
        """The model, which is open already."""
        return self._model

    def get_model_name(self) -> str:
        """Its name in DeepEval's results."""
        return self._model.name

    def decide(self, state: Any, questions: dict[str, Any]) -> tuple[Any, float]:
        """The answers, at no cost. DeepEval has no unscored answer, so that is a `RunError`."""
        asked = {"state": state, "questions": {name: as_json(it) for name, it in questions.items()}}
        [row] = self._model.score("decide", [asked], template=self._template)
        if "unscored" in row:
            raise RunError(f"the questions went unscored: {row['unscored']}")
        answers = schema.SystemOneAnswers()
        for name, answer in row["answers"].items():
            if answer["type"] == "noul":
                answers.nouls[name] = schema.NoulAnswer(probability=answer["noul"])
            elif answer["type"] == "choice":
                answers.choices[name] = schema.ChoiceAnswer(**answer)
            else:
                answers.scores[name] = schema.ScoreAnswer(**answer)
        return answers, 0.0

    async def a_decide(self, state: Any, questions: dict[str, Any]) -> tuple[Any, float]:
        """As `decide`. Calls that wait at the same time share a batch."""
        return await asyncio.to_thread(self.decide, state, questions)
