"""A model that stays loaded."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from ._calls import call, check_device
from ._errors import UsageError
from ._extension import native
from ._values import encode_rows, is_many, keywords, rows_of_frame

if TYPE_CHECKING:
    from . import _native

T = TypeVar("T")
Self = TypeVar("Self", bound="Model")
# One text stands for every row.
Texts: TypeAlias = str | Iterable[str]
Conversation: TypeAlias = Iterable[Mapping[str, Any]]
Turns: TypeAlias = Texts | Conversation | Iterable[str | Conversation]
# The keywords that have an item for each row. Any other is a flag.
COLUMNS = ("passages", "reference", "rubric", "checklist", "answerable", "language", "meta")


class Scores(list[T | None]):
    """A list with a value for each row, or None where a row went unscored."""

    rows: list[dict[str, Any]]
    """Each row as `dikast score` prints it, with any `cut_tokens` and the figures behind its value."""

    @property
    def reasons(self) -> list[str | None]:
        """Why each row went unscored, or None where it has a value."""
        return [row.get("unscored") for row in self.rows]


def scores_of(rows: list[dict[str, Any]], key: str | None) -> Scores[Any]:
    """With no `key`, a value is the whole row."""
    scores: Scores[Any] = Scores(None if "unscored" in row else row[key] if key else row for row in rows)
    scores.rows = rows
    return scores


def rows_of(texts: dict[str, Any], others: dict[str, Any]) -> list[dict[str, Any]]:
    """Rows from columns. A single text or conversation is repeated, and if all `texts` are single, so
    are the `others`."""
    columns = {name: list(column) for name, column in texts.items() if is_many(column)}
    single = texts | others
    for name, column in list(columns.items()):
        if column and isinstance(column[0], Mapping) and "role" in column[0]:
            single[name] = columns.pop(name)
    if columns:
        columns |= {name: list(column) for name, column in others.items() if is_many(column)}
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{len(column)} for `{name}`" for name, column in columns.items())
        raise UsageError(f"the lists must be equally long, and there are {lengths}")
    rows = zip(*columns.values(), strict=True) if columns else [()]
    return [single | dict(zip(columns, row, strict=True)) for row in rows]


class Model:
    """A judge, reward, reranker or NLI model, which stays loaded from its first score until it is closed.

    `name` is a Hub id, a folder, a GGUF file, a card's name or `evidence`. The options are flags of
    `dikast score`: `device`, `dtype`, `max_memory` (such as "8GB"), `max_tokens`, `adapter`,
    `reference_model`, `cache` (a folder, or False), `offline`, `models_dir` and `threads`.

    Each method takes lists, and a single text stands for every row. Its other keywords are a list with an
    item for each row, such as `passages`, `reference` and `rubric`, or else the command's flags.
    Calls from several threads are safe, and small ones share batches. A model pickles as its name and
    options.
    """

    def __init__(self, name: str | os.PathLike[str], *, progress: bool = True, **options: Any) -> None:
        self.name, self._progress, self._options = os.fspath(name), progress, options
        # A copy may be made in another working folder.
        self._located = os.path.abspath(name) if os.path.exists(name) and name != "evidence" else self.name
        # It may be one of PyTorch's.
        device = options.get("device")
        check_device(device)
        given = keywords(options | {"model": self.name, "device": device and str(device)})
        self._model: _native.Model | None = call(lambda: native.open_model(given), progress)

    def score(self, task: str, rows: Iterable[Any], **flags: Any) -> list[dict[str, Any]]:
        """For each row of a table or list of dicts, the row that `dikast score TASK` prints."""
        model = self._model
        if model is None:
            raise UsageError(f"the model {self.name} is closed")
        of_frame = rows_of_frame(rows)
        if of_frame is None and not is_many(rows):
            raise UsageError("`rows` must be a table or a list of dicts")
        encoded, given = encode_rows("rows", rows if of_frame is None else of_frame), keywords(flags)
        return json.loads(call(lambda: model.score(task, encoded, given), self._progress))

    def _columns(self, task: str, key: str | None, flags: dict[str, Any], **texts: Any) -> Scores[Any]:
        others = {name: flags.pop(name) for name in COLUMNS if name in flags}
        # One rubric for all rows may be a file, as on the command line.
        if task in ("judge", "rate") and isinstance(others.get("rubric"), str | os.PathLike):
            flags["rubric"] = others.pop("rubric")
        return scores_of(self.score(task, rows_of(texts, others), **flags), key)

    def reward(self, prompts: Turns, responses: Turns | None = None, **flags: Any) -> Scores[float]:
        """The reward of each response. Responses to one prompt share the work on it.

        With no `responses`, the first argument holds whole conversations, or, with `rendered=True`, texts
        that are already in the model's template. Keywords: `passages`, `label`, `implicit`.
        """
        if responses is not None and flags.get("rendered"):
            raise UsageError("a rendered text holds its response, so give no `responses`")
        whole = {"text" if flags.get("rendered") else "messages": prompts}
        texts = whole if responses is None else {"prompt": prompts, "response": responses}
        return self._columns("reward", "score", flags, **texts)

    def judge(self, queries: Turns, answers_a: Turns, answers_b: Turns, **flags: Any) -> Scores[float]:
        """The chance that each answer A is better than its answer B, over both orders.

        Keywords: `passages`, `rubric`, `reference` with `show_reference`, `template`, `reasoning`.
        """
        return self._columns("judge", "p_a", flags, query=queries, answer_a=answers_a, answer_b=answers_b)

    def rate(self, queries: Turns, answers: Turns, **flags: Any) -> Scores[float]:
        """Each answer's expected rating, from 1 to 5. Keywords: `passages`, `reference`, `rubric`."""
        return self._columns("rate", "score", flags, query=queries, answer=answers)

    def grade(self, queries: Turns, answers: Turns, **flags: Any) -> Scores[dict[str, float | None]]:
        """Each answer's grades from 0 to 1, by criterion; None where a criterion does not apply.

        The criteria are those named in `only`, or else those of `criteria` (as in `dikast.grade`), or else
        the built-in ones that the rows allow. Keywords: `passages`, `reference`, `checklist`, `rubric`,
        `answerable`, `language`, and `meta`, a dict of the columns that questions name.
        """
        return self._columns("grade", "grades", flags, query=queries, answer=answers)

    def rerank(self, queries: Texts, passages: Texts, **flags: Any) -> Scores[float]:
        """Each passage's relevance to its query, as a raw logit."""
        return self._columns("rerank", "score", flags, query=queries, passage=passages)

    def nli(self, premises: Texts, hypotheses: Texts, **flags: Any) -> Scores[dict[str, float]]:
        """The chances of `entailment`, `neutral` and `contradiction`."""
        return self._columns("nli", None, flags, premise=premises, hypothesis=hypotheses)

    def fluency(self, texts: Texts, **flags: Any) -> Scores[dict[str, float]]:
        """Each text's `tokens`, `mean_log_prob` and `perplexity`."""
        return self._columns("fluency", None, flags, text=texts)

    def choice(
        self, prompts: Texts, choices: Iterable[str] | Iterable[Iterable[str]], **flags: Any
    ) -> Scores[list[float]]:
        """The probabilities of continuations of raw prompts. One list of `choices` stands for every row."""
        listed = list(choices) if is_many(choices) else [choices]
        if listed and is_many(listed[0]):
            return self._columns("choice", "probabilities", flags, prompt=prompts, choices=listed)
        rows = [row | {"choices": listed} for row in rows_of({"prompt": prompts}, {})]
        return scores_of(self.score("choice", rows, **flags), "probabilities")

    def decide(self, state: Any, questions: Mapping[str, Any], **flags: Any) -> dict[str, Any] | None:
        """Answers typed questions about one text or JSON value, by name, in the System One shape.

        If they go unscored it gives None, and a warning with the reason. `score("decide", rows)` takes
        many states at once.
        """
        return self.score("decide", [{"state": state, "questions": questions}], **flags)[0].get("answers")

    def close(self) -> None:
        """Frees the weights, once any call that is under way has ended."""
        self._model = None
        # glibc would keep most of the freed pages for this process.
        if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
            libc.malloc_trim(0)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[str, bool, dict[str, Any]]:
        return self._located, self._progress, self._options

    def __setstate__(self, state: tuple[str, bool, dict[str, Any]]) -> None:
        name, progress, options = state
        Model.__init__(self, name, progress=progress, **options)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"dikast.Model({self.name!r}{options})"


def model_of(model: Model | str | os.PathLike[str], options: dict[str, Any]) -> Model:
    """An adapter takes an open model, or a name and options."""
    if not isinstance(model, Model):
        return Model(model, **options)
    if options:
        raise UsageError(f"the model is open already, so give it `{next(iter(options))}` when you open it")
    return model
