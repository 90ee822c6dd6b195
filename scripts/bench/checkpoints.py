"""Checkpoints to time: real ones from the Hub cache, and random ones in the shape of larger models."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy
import safetensors
import tokenizers

Tokens = list[int]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    @classmethod
    def download(cls, model: str) -> "Checkpoint":
        from huggingface_hub import snapshot_download

        files = ["*.json", "model.safetensors"]
        return cls(Path(snapshot_download(model, allow_patterns=files, ignore_patterns=["*/*"])))

    @cached_property
    def config(self) -> dict[str, Any]:
        return json.loads((self.folder / "config.json").read_text())

    @property
    def head_size(self) -> int:
        return self.config.get("head_dim", self.config["hidden_size"] // self.config["num_attention_heads"])

    def weights(self) -> dict[str, Any]:
        """Those stored in f32 or bf16, as f32 arrays."""
        arrays = {}
        for name, tensor in safetensors.deserialize((self.folder / "model.safetensors").read_bytes()):
            if tensor["dtype"] == "BF16":
                tensor["data"] = numpy.frombuffer(tensor["data"], numpy.uint16).astype(numpy.uint32) << 16
            if tensor["dtype"] in ("BF16", "F32"):
                arrays[name] = numpy.frombuffer(tensor["data"], numpy.float32).reshape(tensor["shape"])
        return arrays

    def operations(self, stretches: list[range], reads: list[int]) -> float:
        """A decoder's useful operations on tokens at these positions, of which `reads` are read.

        They are the matrix products, with attention to earlier tokens only. In the last layer, a token
        that is not read needs just its key and value.
        """
        config = self.config
        width, layers = config["hidden_size"], config["num_hidden_layers"]
        queries, keys = (config[f"num_{kind}_heads"] * self.head_size for kind in ("attention", "key_value"))
        rest = 2 * width * (2 * queries + 3 * config["intermediate_size"])
        positions = [position for stretch in stretches for position in stretch]
        whole, read = (sum(rest + 4 * queries * (at + 1) for at in own) for own in (positions, reads))
        return layers * len(positions) * 4 * width * keys + (layers - 1) * whole + read

    @cached_property
    def tokenizer(self) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @cached_property
    def words(self) -> dict[int, str]:
        """Tokens that are whole words, so that any row of them reads back as the same tokens."""
        spellings = {token: self.tokenizer.decode([token]).strip() for token in range(100, 4000)}
        return {
            token: word
            for token, word in spellings.items()
            if re.fullmatch("[a-z0-9]{3,}", word)
            and self.tokenizer.encode(f" {word} {word}", add_special_tokens=False).ids == [token, token]
        }

    def spell(self, tokens: Tokens) -> str:
        return "".join(f" {self.words[token]}" for token in tokens)


@dataclass(frozen=True)
class Shape:
    """The sizes of a decoder, of Qwen3 unless `family` says otherwise."""

    width: int
    inner_width: int
    layers: int
    heads: int
    key_heads: int = 8
    head_size: int = 128
    vocabulary: int = 151_936
    family: str = "qwen3"
    settings: dict[str, Any] = field(default_factory=dict)

    def config(self, tied: bool = True) -> Any:
        # Imported here, so that it is no part of the other peers' memory.
        import transformers

        return transformers.AutoConfig.for_model(
            self.family,
            vocab_size=self.vocabulary,
            hidden_size=self.width,
            intermediate_size=self.inner_width,
            num_hidden_layers=self.layers,
            num_attention_heads=self.heads,
            num_key_value_heads=self.key_heads,
            head_dim=self.head_size,
            tie_word_embeddings=tied,
            **self.settings,
        )

    def save_random(self, folder: Path, dtype: Any, device: str = "cpu") -> Checkpoint:
        """Random weights, with a tokenizer that reads the word `700` as token 700."""
        import torch
        import transformers

        torch.manual_seed(0)
        models: Any = transformers.AutoModelForCausalLM
        with torch.device(device):
            models.from_config(self.config(), dtype=dtype).save_pretrained(folder)
        words = {str(token): token for token in range(self.vocabulary)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="0"))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        tokenizer.save(str(folder / "tokenizer.json"))
        return Checkpoint(folder)


SHAPES = {
    "0.6B": Shape(1024, 3072, 28, 16),
    "1B": Shape(2048, 6144, 14, 16),
    "8B": Shape(4096, 12_288, 36, 32),
    # Qwen3.5-0.8B.
    "hybrid": Shape(1024, 3584, 24, 8, 2, 256, 248_320, "qwen3_5_text", {"linear_num_value_heads": 16}),
    "hybrid-9B": Shape(4096, 12_288, 32, 16, 4, 256, 248_320, "qwen3_5_text"),
    # The sizes of Granite 3.1's 3B-A800M.
    "experts": Shape(
        1536, 512, 32, 24, 8, 64, 49_152, "qwen3_moe", {"num_experts": 40, "moe_intermediate_size": 512}
    ),
}
