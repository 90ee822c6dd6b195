"""Times dikast beside its peers on the CPU, in alternating rounds.

Each runs in f32, where all must agree, and in its fastest arithmetic, with its error against f32.

python scripts/bench/speed.py [WORKLOAD...] [--rounds N] [--arena-rows N] [--without REGEX]

Needs Linux, and the libraries that llama_cpp_peer.py and onnx_peer.py name.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from checkpoints import SHAPES, Checkpoint
from contest import HEADER, OURS, TOLERANCE, Contest, Peer, Way, hold, is_exact, scaled
from native import Dikast, StockCandle, built
from workloads import Pairs, Prompts, Question, Timing, Writer

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
JUDGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
NLI = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
WORKLOADS = ["arena", "prefill", "reranker", "nli", "larger", "long", "generation", "hybrid", "experts"]
WORKLOADS += ["judge_prefill", "judge_arena", "judge_errors"]
FLASH = "llama.cpp, f16 flash attention"

Engines = dict[str, list[Way]]


def tokens(work: Prompts) -> int:
    return sum(map(len, work.prompts))


def transformers(
    checkpoint: Checkpoint, ways: Callable[[Peer], list[Way]], name: str = "transformers"
) -> Engines:
    """As it comes, and with its linear layers on oneDNN. Which is faster depends on the processor."""
    dtypes = {name: "float32", f"{name}, bf16": "bfloat16"}
    return {
        engine: [
            way
            for form in ("Transformers", "TransformersOnOneDnn")
            for way in ways(Peer("transformers_peer", form, checkpoint, dtype))
        ]
        for engine, dtype in dtypes.items()
    }


def llama_cpp(checkpoint: Checkpoint, method: str, *arguments: Any) -> Engines:
    exact, *quantised = (
        Peer("llama_cpp_peer", "LlamaCpp", checkpoint, kind) for kind in ("F32", "Q8_0", "Q4_K_M")
    )
    engines = {
        engine: [exact.way(method, *arguments, step, engine == FLASH) for step in (128, 512)]
        for engine in ("llama.cpp", FLASH)
    }
    for peer in quantised:
        settings = [(128, True), (512, True), (512, False)]
        engines[f"llama.cpp, {peer.recipe[-1]}"] = [peer.way(method, *arguments, *one) for one in settings]
    return engines


def only(contest: Contest, wanted: Callable[[str], bool]) -> Contest:
    kept = {engine: ways for engine, ways in contest.engines.items() if engine == "dikast" or wanted(engine)}
    return replace(contest, engines=kept)


def narrow_peers(contest: Contest) -> Contest:
    """For a model of which the peers' f32 copies would not all fit in memory."""
    return only(contest, lambda engine: not is_exact(engine) and engine != FLASH)


@dataclass(frozen=True)
class Contests:
    dikast: Dikast
    candle: StockCandle
    arena_rows: int
    scratch: Path

    def random(self, shape: str) -> Checkpoint:
        return SHAPES[shape].save_random(self.scratch / shape, "bfloat16")

    def ours(self, method: Callable[[Dikast, Any], Timing], work: Any) -> Engines:
        return {
            engine: [
                partial(method, replace(self.dikast, flags=[*self.dikast.flags, "--dtype", dtype]), work)
            ]
            for dtype, engine in OURS.items()
        }

    def unshared(self, work: Prompts | Pairs, batch_sizes: list[int], candle_sizes: list[int]) -> Engines:
        engines = self.ours(Dikast.time, work)
        engines |= transformers(
            work.checkpoint, lambda peer: [peer.way("time", work, size) for size in batch_sizes]
        )
        engines["stock candle-transformers"] = [
            partial(self.candle.time, work, size) for size in candle_sizes
        ]
        return {engine: ways for engine, ways in engines.items() if ways}

    def reading(self, work: Prompts, candle_sizes: list[int]) -> Contest:
        engines = self.unshared(work, sorted({1, len(work.prompts)}), candle_sizes)
        engines |= llama_cpp(work.checkpoint, "time", work)
        return Contest(tokens(work), "tokens", engines, work.operations())

    def encoding(self, work: Pairs) -> Contest:
        engines = self.unshared(work, [1, 4, 8], [1, 4])
        for engine, dtype in {"ONNX Runtime": "f32", "ONNX Runtime, int8": "int8"}.items():
            onnx = Peer("onnx_peer", "OnnxRuntime", work.checkpoint, dtype)
            engines[engine] = [onnx.way("time", work, size) for size in (1, 2, 4, 8)]
        return Contest(len(work.pairs), "pairs", engines)

    def judge_prefill(self) -> Contest:
        return narrow_peers(self.reading(Writer(Checkpoint.download(JUDGE)).prompts(4, 480, 520), []))

    def judge_arena(self) -> Contest:
        return narrow_peers(self.judging(Writer(Checkpoint.download(JUDGE)).question(), dense=True))

    def judge_errors(self) -> Contest:
        """Many prompts, since the mean error of a few is mostly chance. Each engine runs one way."""
        contest = narrow_peers(self.reading(Writer(Checkpoint.download(JUDGE)).prompts(96, 20, 60), []))
        return replace(
            contest, engines={engine: ways[1:2] or ways for engine, ways in contest.engines.items()}
        )

    def prefill(self) -> Contest:
        # The stock Llama has no padding mask, so it takes one prompt at a time.
        return self.reading(Writer(Checkpoint.download(DECODER)).prompts(2, 980, 1020), [1])

    def larger(self) -> Contest:
        return self.reading(Writer(self.random("0.6B")).prompts(1, 1000, 1000), [])

    def long(self) -> Contest:
        return self.reading(Writer(Checkpoint.download(DECODER)).prompts(1, 8000, 8000), [])

    def reranker(self) -> Contest:
        return self.encoding(Writer(Checkpoint.download(RERANKER)).pairs("rerank", 128, 100, 300))

    def nli(self) -> Contest:
        return self.encoding(Writer(Checkpoint.download(NLI)).pairs("nli", 16, 110, 260))

    def generation(self) -> Contest:
        """The error is the share of replies that differ."""
        work = Writer(Checkpoint.download(DECODER)).chats(16, 10, 40, new_tokens=128)
        engines = self.ours(Dikast.time_generation, work)
        engines |= transformers(work.checkpoint, lambda peer: [peer.way("time_generation", work)])
        engines |= llama_cpp(work.checkpoint, "time_generation", work)
        return Contest(len(work.prompts), "replies", engines, distance=lambda a, b: float(a != b))

    def experts(self) -> Contest:
        work = Writer(self.random("experts")).prompts(2, 980, 1020)
        # Its weights take 13 GB in f32, so transformers is held in one form only.
        peer = Peer("transformers_peer", "TransformersOnOneDnn", work.checkpoint)
        engines = self.ours(Dikast.time, work) | {
            "transformers": [peer.way("time", work, size) for size in (1, 2)]
        }
        return Contest(tokens(work), "tokens", engines)

    def hybrid(self) -> Contest:
        return self.judging(Writer(self.random("hybrid")).question(), dense=False)

    def arena(self) -> Contest:
        return self.judging(Writer(Checkpoint.download(DECODER)).question(), dense=True)

    def judging(self, question: Question, dense: bool) -> Contest:
        """A part is run, and its time is scaled to the whole by the tokens that the engine computes.

        The llama.cpp peer and the count of operations know `dense` models only.
        """
        rows = self.arena_rows
        whole, part = question.prompts(), question.prompts(rows)
        reusing = self.ours(Dikast.time, part) | transformers(
            question.checkpoint,
            lambda peer: [peer.way("time_with_reuse", question, rows, size) for size in (1, 3, 6)],
            "transformers, K/V reuse",
        )
        if dense:
            reusing |= llama_cpp(question.checkpoint, "time_with_reuse", question, rows)
        factor = question.tree_tokens() / question.tree_tokens(rows)
        engines = {engine: [scaled(way, factor) for way in ways] for engine, ways in reusing.items()}
        few = replace(part, prompts=part.prompts[: 2 * rows])
        plain = Peer("transformers_peer", "Transformers", question.checkpoint)
        engines["transformers, plain"] = [scaled(plain.way("time", few), tokens(whole) / tokens(few))]
        # The part's operations are scaled as its time is: its tokens lie a little earlier in their prompts.
        operations = question.operations(rows) * factor if dense else None
        return Contest(len(whole.prompts), "pairs", engines, operations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--arena-rows", type=int, default=1, help="of the 19 rows of 18 pairs, run this many")
    parser.add_argument("--without", metavar="REGEX", help="leave out the peers whose names match")
    parser.add_argument("--dikast", type=Path, help="a binary to time [default: build this checkout]")
    parser.add_argument("--stock-candle", type=Path, help="the same, for benches/stock_candle.rs")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload: {', '.join(unknown)}")
    dikast = Dikast(arguments.dikast or built("--bin", "dikast"))
    candle = StockCandle(arguments.stock_candle)
    ceiling = Peer("ceiling", "Ceiling").way("time")
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        contests = Contests(dikast, candle, arguments.arena_rows, Path(scratch))
        agreements = []
        for name in arguments.workloads or WORKLOADS:
            contest = getattr(contests, name)()
            if arguments.without:
                contest = only(contest, lambda engine: not re.search(arguments.without, engine))
            agreements.append(hold(name, contest, arguments.rounds, ceiling))
    if not all(agreements):
        sys.exit(f"the outputs differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
