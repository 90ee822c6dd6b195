"""What is timed. Every engine gets the same tokens, and gives one number for each prompt or pair."""

import random
import zlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

from checkpoints import Checkpoint, Tokens


class Timing(NamedTuple):
    """Seconds in the model, without loading or tokenising, and the numbers that were read."""

    seconds: float
    outputs: list[float]
    peak_bytes: int | None = None


@dataclass(frozen=True)
class Prompts:
    """For a decoder. The output is the first label's logit less the second's, after each prompt."""

    checkpoint: Checkpoint
    prompts: list[Tokens]

    @property
    def labels(self) -> Tokens:
        return list(self.checkpoint.words)[:2]

    def operations(self) -> float:
        stretches = [range(len(prompt)) for prompt in self.prompts]
        return self.checkpoint.operations(stretches, [stretch[-1] for stretch in stretches])


@dataclass(frozen=True)
class Chats:
    """For greedy generation. The output is a checksum of each reply's text."""

    checkpoint: Checkpoint
    messages: list[str]
    # The messages in the model's chat template.
    prompts: list[Tokens]
    stop_token: int
    new_tokens: int

    @staticmethod
    def checksum(text: str) -> float:
        return zlib.crc32(text.strip().encode())

    def outputs(self, replies: list[Tokens]) -> list[float]:
        ended = (reply[: [*reply, self.stop_token].index(self.stop_token)] for reply in replies)
        return [self.checksum(self.checkpoint.tokenizer.decode(reply, False)) for reply in ended]


@dataclass(frozen=True)
class Pairs:
    """For an encoder. The output is the one logit, or the log-probability of entailment."""

    checkpoint: Checkpoint
    task: Literal["rerank", "nli"]
    pairs: list[tuple[str, str]]


@dataclass(frozen=True)
class Question:
    """One question of an arena, in which every ordered pair of the answers is judged."""

    checkpoint: Checkpoint
    prefix: Tokens
    answers: list[Tokens]
    closing: Tokens

    def endings(self, first: Tokens) -> list[Tokens]:
        """What follows the answer that is shown first, in each of its pairs."""
        return [second + self.closing for second in self.answers if second is not first]

    def prompts(self, rows: int | None = None) -> Prompts:
        """The pairs that begin with one of the first `rows` answers."""
        firsts = self.answers[:rows]
        return Prompts(self.checkpoint, [self.prefix + a + rest for a in firsts for rest in self.endings(a)])

    def tree_tokens(self, rows: int | None = None) -> int:
        """Their tokens, counting a shared prefix once."""
        firsts = self.answers[:rows]
        return len(self.prefix) + sum(len(a) + sum(map(len, self.endings(a))) for a in firsts)

    def operations(self, rows: int) -> float:
        start, stretches, reads = len(self.prefix), [range(len(self.prefix))], []
        for first in self.answers[:rows]:
            end = start + len(first)
            endings = [range(end, end + len(ending)) for ending in self.endings(first)]
            stretches += [range(start, end), *endings]
            reads += [ending[-1] for ending in endings]
        return self.checkpoint.operations(stretches, reads)


class Writer:
    """Draws seeded workloads of random words. `shrink` divides every length."""

    def __init__(self, checkpoint: Checkpoint, shrink: int = 1) -> None:
        self.checkpoint, self.shrink, self.random = checkpoint, shrink, random.Random(0)

    def text(self, shortest: int, longest: int) -> Tokens:
        length = max(1, self.random.randint(shortest, longest) // self.shrink)
        return self.random.choices(list(self.checkpoint.words), k=length)

    def prompts(self, count: int, shortest: int, longest: int) -> Prompts:
        return Prompts(self.checkpoint, [self.text(shortest, longest) for _ in range(count)])

    def pairs(self, task: Literal["rerank", "nli"], count: int, shortest: int, longest: int) -> Pairs:
        """The lengths are of whole pairs, with their three special tokens."""
        texts = [self.text(shortest - 3, longest - 3) for _ in range(count)]
        cut, spell = 12 if task == "rerank" else -20, self.checkpoint.spell
        return Pairs(self.checkpoint, task, [(spell(text[:cut]), spell(text[cut:])) for text in texts])

    def chats(self, count: int, shortest: int, longest: int, new_tokens: int) -> Chats:
        from transformers import AutoTokenizer

        templates, spell = AutoTokenizer.from_pretrained(self.checkpoint.folder), self.checkpoint.spell
        messages = [
            f"Tell a long story with these words:{spell(self.text(shortest, longest))}" for _ in range(count)
        ]
        turns = [[{"role": "user", "content": message}] for message in messages]
        prompts = templates.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        return Chats(self.checkpoint, messages, prompts, templates.eos_token_id, new_tokens)

    def question(self) -> Question:
        answers = [self.text(110, 190) for _ in range(19)]
        return Question(self.checkpoint, self.text(1000, 1000), answers, self.text(24, 24))
