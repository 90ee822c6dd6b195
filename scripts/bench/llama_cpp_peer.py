"""llama.cpp through its C interface, in f32 or quantised. Build it for this processor:

CMAKE_ARGS=-DGGML_NATIVE=ON pip install --no-binary llama-cpp-python llama-cpp-python gguf
"""

import ctypes
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy
from checkpoints import Checkpoint, Tokens
from gguf_file import finish, write_config
from workloads import Chats, Prompts, Question, Timing

# A token, its position, its sequence, and whether its logits are read.
Entry = tuple[int, int, int, bool]


def write_gguf(checkpoint: Checkpoint, path: Path) -> None:
    """For Llama and Qwen3. The file has no vocabulary, since prompts come as tokens."""
    config, family = checkpoint.config, checkpoint.config["model_type"]
    writer = gguf.GGUFWriter(path, family)
    write_config(writer, config)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config["num_hidden_layers"])
    for name, weight in checkpoint.weights().items():
        if family == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            # Its Llama turns neighbouring numbers of a head, not the two halves.
            halves = weight.reshape(-1, 2, checkpoint.head_size // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight)
    finish(writer)


def quantised(path: Path, file_type: str) -> Path:
    settings, output = llama_cpp.llama_model_quantize_default_params(), path.with_stem(file_type)
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{file_type}")
    if failure := llama_cpp.llama_model_quantize(bytes(path), bytes(output), ctypes.byref(settings)):
        raise RuntimeError(f"llama_model_quantize gave {failure}")
    return output


def entries(tokens: Tokens, start: int = 0, sequence: int = 0) -> list[Entry]:
    return [(token, start + at, sequence, at + 1 == len(tokens)) for at, token in enumerate(tokens)]


class Context:
    def __init__(self, handle: Any, vocabulary: int) -> None:
        self.handle, self.vocabulary, self.start = handle, vocabulary, time.perf_counter()

    def decode(self, rows: list[Entry]) -> list[Any]:
        batch = llama_cpp.llama_batch_init(len(rows), 0, 1)
        batch.n_tokens = len(rows)
        for at, row in enumerate(rows):
            batch.token[at], batch.pos[at], batch.seq_id[at][0], batch.logits[at] = row
            batch.n_seq_id[at] = 1
        if failure := llama_cpp.llama_decode(self.handle, batch):
            raise RuntimeError(f"llama_decode gave {failure}")
        llama_cpp.llama_batch_free(batch)
        read = (llama_cpp.llama_get_logits_ith(self.handle, at) for at, row in enumerate(rows) if row[3])
        return [numpy.ctypeslib.as_array(logits, (self.vocabulary,)) for logits in read]

    def margin_after(self, kept: int, tokens: Tokens, labels: Tokens) -> float:
        """Reads `tokens` behind the first `kept` that the context holds."""
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.handle), 0, kept, -1)
        first, second = self.decode(entries(tokens, kept))[0][labels]
        return float(first - second)

    def timing(self, outputs: list[float]) -> Timing:
        return Timing(time.perf_counter() - self.start, outputs)


class LlamaCpp:
    def __init__(self, checkpoint: Checkpoint, file_type: str = "F32") -> None:
        llama_cpp.set_verbose(False)
        llama_cpp.llama_backend_init()
        self.vocabulary = checkpoint.config["vocab_size"]
        with tempfile.TemporaryDirectory() as folder:
            write_gguf(checkpoint, path := Path(folder) / "model.gguf")
            path = path if file_type == "F32" else quantised(path, file_type)
            self.model = llama_cpp.llama_model_load_from_file(
                bytes(path), llama_cpp.llama_model_default_params()
            )

    @contextmanager
    def context(self, tokens: int, step: int, flash: bool, sequences: int = 1) -> Iterator[Context]:
        """`step` tokens go through the model at a time. Flash attention keeps keys and values in f16."""
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = tokens * sequences
        settings.n_ubatch, settings.n_seq_max, settings.flash_attn_type = step, sequences, int(flash)
        settings.n_threads = settings.n_threads_batch = len(os.sched_getaffinity(0))
        settings.type_k = settings.type_v = llama_cpp.GGML_TYPE_F16 if flash else llama_cpp.GGML_TYPE_F32
        context = Context(llama_cpp.llama_init_from_model(self.model, settings), self.vocabulary)
        context.margin_after(0, [0], [0, 0])
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context.handle), True)
        context.start = time.perf_counter()
        yield context
        llama_cpp.llama_free(context.handle)

    def time(self, work: Prompts, step: int, flash: bool) -> Timing:
        labels = work.labels
        with self.context(max(map(len, work.prompts)), step, flash) as context:
            return context.timing([context.margin_after(0, prompt, labels) for prompt in work.prompts])

    def time_with_reuse(self, question: Question, rows: int, step: int, flash: bool) -> Timing:
        """The prefix runs once, and each first answer once."""
        work, shared, margins = question.prompts(rows), len(question.prefix), []
        labels = work.labels
        with self.context(max(map(len, work.prompts)), step, flash) as context:
            context.margin_after(0, question.prefix, labels)
            for first in question.answers[:rows]:
                context.margin_after(shared, first, labels)
                kept = shared + len(first)
                margins += [context.margin_after(kept, ending, labels) for ending in question.endings(first)]
            return context.timing(margins)

    def time_generation(self, work: Chats, step: int, flash: bool) -> Timing:
        """All the sequences together. One that has ended leaves the batch."""
        longest = max(map(len, work.prompts)) + work.new_tokens
        replies: list[Tokens] = [[] for _ in work.prompts]
        with self.context(longest, step, flash, len(work.prompts)) as context:
            rows = [row for at, prompt in enumerate(work.prompts) for row in entries(prompt, 0, at)]
            while rows:
                read = zip([row for row in rows if row[3]], context.decode(rows), strict=True)
                rows = []
                for (_, position, sequence, _), logits in read:
                    replies[sequence].append(token := int(logits.argmax()))
                    if token != work.stop_token and len(replies[sequence]) < work.new_tokens:
                        rows += entries([token], position + 1, sequence)
            timing = context.timing([])
        return timing._replace(outputs=work.outputs(replies))
