"""Rewards for TRL's trainers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ._calls import warn
from ._errors import UsageError
from ._model import Model, Scores, model_of, rows_of, scores_of
from ._values import encode_row

Criteria: TypeAlias = str | os.PathLike[str] | Iterable[str] | Mapping[str, Any]
# The data set's columns that are read under their own names, by what gives the reward.
OF_A_REWARD_MODEL = ("passages",)
OF_AN_ANSWER = ("passages", "passage_ids", "reference", "answerable", "language")
NO_CRITERION = "no criterion applies to it"
NO_REPLY = "it does not end with a reply"


def criteria_flags(criteria: Criteria) -> dict[str, Any]:
    """A text with a space is a question, unless it names a file. Any other names a built-in criterion."""
    is_file = isinstance(criteria, str) and (criteria.endswith(".toml") or os.path.isfile(criteria))
    if is_file or isinstance(criteria, os.PathLike | Mapping):
        return {"criteria": criteria}
    listed = [criteria] if isinstance(criteria, str) else list(criteria)
    if not listed:
        raise UsageError("`criteria` is empty")
    names = {
        text: f"question_{at}" if " " in text or not text.isascii() else text
        for at, text in enumerate(listed, 1)
    }
    own = {name: text for text, name in names.items() if name != text}
    return {"criteria": own or None, "only": list(names.values())}


def has_reply(completion: Any) -> bool:
    """A rollout can be cut off at a tool's result, which must not end the training."""
    if not isinstance(completion, list) or not all(isinstance(turn, Mapping) for turn in completion):
        return True
    last = completion[-1] if completion else {}
    return last.get("role") == "assistant" and (
        last.get("content") is not None or bool(last.get("tool_calls"))
    )


def is_readable(value: Any) -> bool:
    try:
        encode_row(value)
    except (TypeError, ValueError):
        return False
    return True


class RewardFunction:
    """A member of `reward_funcs` for TRL. The completions of a prompt share the work on it.

    `model` is a `Model`, or a name with its `options`, such as `device` and `max_memory`. It is:

    - a reward model, whose output is the reward. `label` and `implicit` are as in `Model.reward`. With
      `rendered`, a plain prompt and its completion are joined with no template, as TRL itself does;
    - a judge with `criteria`, whose mean grade from 0 to 1 is the reward. They are a TOML file, a dict as
      in `dikast.grade`, or a list of yes/no questions and names of built-in criteria;
    - or `evidence`, which rewards from 0 to 1 what the column `passages` backs.

    `columns` says where the data set has one of our fields, as in `{"reference": "solution"}`, or with
    None that one is not to be read. `name` is the reward's name in the trainer's logs. There is no result
    cache unless `cache` asks for one.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        *,
        criteria: Criteria | None = None,
        columns: Mapping[str, str | None] | None = None,
        label: str | int | None = None,
        implicit: str | None = None,
        rendered: bool = False,
        name: str | None = None,
        **options: Any,
    ) -> None:
        # Completions seldom recur, so a cache would only fill the disk.
        self.model = model_of(model, options if isinstance(model, Model) else {"cache": False} | options)
        self.__name__ = name or os.path.basename(self.model.name.rstrip("/"))
        self._columns = dict(columns or {})
        self._task = "reward" if criteria is None else "grade"
        flags = {"label": label, "implicit": implicit, "rendered": rendered or None}
        self._flags = {key: value for key, value in flags.items() if value is not None}
        self._flags |= {} if criteria is None else criteria_flags(criteria)
        # Whatever can be refused is refused before the training starts.
        self.model.score(self._task, [], **self._flags)

    def _rows(self, prompts: Sequence[Any], completions: Sequence[Any], data: dict[str, Any]) -> list[Any]:
        rows = rows_of({"prompt": list(prompts), "completion": list(completions)}, {})
        if self._flags.get("rendered"):
            if not all(isinstance(text, str) for row in rows for text in row.values()):
                raise UsageError("`rendered` needs plain texts, and these are conversations")
            return [{"text": row["prompt"] + row["completion"]} for row in rows]
        if lacking := set(filter(None, self._columns.values())) - set(data):
            raise UsageError(f"`columns`: the data set has no `{min(lacking)}`; it has {', '.join(data)}")
        moved = {ours: data[theirs] for ours, theirs in self._columns.items() if theirs}
        data = {name: column for name, column in data.items() if name not in self._columns} | moved
        reads_answers = self._task == "grade" or self.model.name == "evidence"
        fields = OF_AN_ANSWER if reads_answers else OF_A_REWARD_MODEL
        for at, row in enumerate(rows):
            values = {name: column[at] for name, column in data.items()}
            row |= {name: values.pop(name) for name in fields if name in values}
            if self._task == "grade":
                # Under `meta`, a column called `answer` or `system` cannot take the place of ours.
                row["meta"] = {name: value for name, value in values.items() if is_readable(value)}
        return rows

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **others: Any) -> Scores[float]:
        """A reward for each completion, or None for one that went unscored. Prompts and completions are
        texts or lists of messages, and the other keywords hold the data set's columns."""
        data = {
            name: column
            for name, column in others.items()
            if isinstance(column, list | tuple)
            and len(column) == len(completions)
            and name != "completion_ids"
        }
        replied = [has_reply(completion) for completion in completions]
        # A blank holds the place of the others, so that an error names the right row.
        texts = [it if is_reply else "" for it, is_reply in zip(completions, replied, strict=True)]
        rows = self.model.score(self._task, self._rows(prompts, texts, data), **self._flags)
        for at, row in enumerate(rows):
            grades = [grade for grade in row.get("grades", {}).values() if grade is not None]
            if not replied[at] or ("grades" in row and not grades):
                rows[at] = {"unscored": NO_CRITERION if replied[at] else NO_REPLY}
                warn(f"A completion went unscored: {rows[at]['unscored']}")
            elif grades:
                row["score"] = sum(grades) / len(grades)
        return scores_of(rows, "score")
