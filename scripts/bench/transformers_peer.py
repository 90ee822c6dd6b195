"""transformers at its best: fused attention, batches sorted by length, and only the logits that are read."""

import copy
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from checkpoints import Checkpoint, Tokens
from onednn import pack_linear_layers
from workloads import Chats, Pairs, Prompts, Question, Timing


def timed(run: Callable[[], torch.Tensor]) -> Timing:
    start = time.perf_counter()
    with torch.inference_mode():
        outputs = run().tolist()
    return Timing(time.perf_counter() - start, outputs)


def in_sorted_batches(
    lengths: list[int], size: int, read: Callable[[list[int]], torch.Tensor]
) -> torch.Tensor:
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    outputs = torch.cat([read(order[start : start + size]) for start in range(0, len(order), size)])
    return outputs[torch.tensor(order).argsort()]


class Transformers:
    def __init__(
        self, checkpoint: Checkpoint, dtype: torch.dtype | str = "float32", device: str = "cpu"
    ) -> None:
        library: Any = transformers
        library.logging.disable_progress_bar()
        architecture = library.AutoConfig.from_pretrained(checkpoint.folder).architectures[0]
        model = getattr(library, architecture).from_pretrained(checkpoint.folder, dtype=dtype)
        self.model, self.device = model.to(device).eval(), device

    def padded(self, rows: list[Tokens]) -> torch.Tensor:
        longest = max(map(len, rows))
        return torch.tensor([row + [0] * (longest - len(row)) for row in rows], device=self.device)

    def forward(self, batch: list[Tokens], past: Any = None, keep: bool = False) -> Any:
        # Padding on the right lies in every real token's future, so it needs no mask.
        use_cache = keep or past is not None
        return self.model.model(input_ids=self.padded(batch), past_key_values=past, use_cache=use_cache)

    def margins(self, batch: list[Tokens], labels: Tokens, past: Any = None) -> torch.Tensor:
        ends = [len(tokens) - 1 for tokens in batch]
        states = self.forward(batch, past).last_hidden_state[list(range(len(batch))), ends]
        first, second = self.model.lm_head.weight[labels].float()
        margins: torch.Tensor = states.float() @ (first - second)
        return margins

    def time(self, work: Prompts | Pairs, batch_size: int = 1) -> Timing:
        """Every prompt or pair on its own, with nothing reused."""
        if isinstance(work, Prompts):
            prompts, labels = work.prompts, work.labels
            return timed(
                lambda: in_sorted_batches(
                    list(map(len, prompts)),
                    batch_size,
                    lambda batch: self.margins([prompts[index] for index in batch], labels),
                )
            )
        pairs = work.checkpoint.tokenizer.encode_batch(work.pairs)

        def read(batch: list[int]) -> torch.Tensor:
            logits: torch.Tensor = self.model(
                input_ids=self.padded([pairs[index].ids for index in batch]),
                token_type_ids=self.padded([pairs[index].type_ids for index in batch]),
                attention_mask=self.padded([pairs[index].attention_mask for index in batch]),
            ).logits.float()
            if work.task == "rerank":
                return logits[:, 0]
            return logits.log_softmax(-1)[:, self.model.config.label2id["entailment"]]

        return timed(lambda: in_sorted_batches([len(pair.ids) for pair in pairs], batch_size, read))

    def time_with_reuse(self, question: Question, rows: int | None = None, batch_size: int = 18) -> Timing:
        """The prefix runs once, each first answer once, and then its second answers in batches."""
        labels = question.prompts(0).labels

        def row(first: Tokens, prefix: Any) -> torch.Tensor:
            shared = self.forward([first], copy.deepcopy(prefix)).past_key_values
            endings = question.endings(first)

            def read(batch: list[int]) -> torch.Tensor:
                # Keys grow by making new tensors, so a copy may share the old ones. States do not.
                past = copy.copy(shared)
                past.layers = [
                    copy.deepcopy(layer) if hasattr(layer, "recurrent_states") else copy.copy(layer)
                    for layer in shared.layers
                ]
                past.reorder_cache(torch.zeros(len(batch), dtype=torch.long))
                return self.margins([endings[index] for index in batch], labels, past)

            return in_sorted_batches(list(map(len, endings)), batch_size, read)

        def run() -> torch.Tensor:
            prefix = self.forward([question.prefix], keep=True).past_key_values
            return torch.cat([row(first, prefix) for first in question.answers[:rows]])

        return timed(run)

    def time_generation(self, work: Chats) -> Timing:
        """All the sequences in one batch, padded on the left."""
        ids, mask = (
            self.padded([row[::-1] for row in rows]).flip(1)
            for rows in (work.prompts, [[1] * len(prompt) for prompt in work.prompts])
        )
        settings = {"do_sample": False, "max_new_tokens": work.new_tokens, "eos_token_id": work.stop_token}
        timing: Any = timed(
            lambda: self.model.generate(ids, attention_mask=mask, **settings)[:, ids.shape[1] :]
        )
        return Timing(timing.seconds, work.outputs(timing.outputs))


class TransformersOnOneDnn(Transformers):
    def __init__(self, checkpoint: Checkpoint, dtype: str = "float32") -> None:
        super().__init__(checkpoint, dtype)
        # The head stays as it is, since `margins` reads two rows of it.
        pack_linear_layers(self.model.base_model)
