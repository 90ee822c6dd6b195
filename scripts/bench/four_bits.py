"""Checkpoints of 4 bits with random codes, written without the unquantised model ever being in memory."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy
import safetensors.numpy
from checkpoints import Checkpoint, Shape
from gguf_file import finish, write_config

RANDOM = numpy.random.default_rng(0)


def tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Those of a Qwen3 whose tables are not tied."""
    width, inner, size = shape.width, shape.inner_width, shape.head_size
    queries, keys = shape.heads * size, shape.key_heads * size
    of_layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_norm": (size,),
        "self_attn.k_norm": (size,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    table = (shape.vocabulary, width)
    yield from [("model.embed_tokens", table), ("lm_head", table), ("model.norm", (width,))]
    for layer in range(shape.layers):
        yield from ((f"model.layers.{layer}.{name}", sides) for name, sides in of_layer.items())


def random_bytes(*sides: int) -> numpy.ndarray:
    return numpy.frombuffer(bytearray(RANDOM.bytes(math.prod(sides))), numpy.uint8).reshape(sides)


def write_awq(shape: Shape, words: Checkpoint, folder: Path) -> Path:
    """With the tokenizer of `words`."""
    arrays = {}
    for name, sides in tensors(shape):
        if not name.endswith("_proj"):
            arrays[f"{name}.weight"] = (random_bytes(*sides).view(numpy.int8) / numpy.float16(256)).astype(
                numpy.float16
            )
            continue
        outputs, inputs = sides
        arrays[f"{name}.qweight"] = random_bytes(inputs, outputs // 2).view(numpy.int32)
        arrays[f"{name}.qzeros"] = random_bytes(inputs // 128, outputs // 2).view(numpy.int32)
        arrays[f"{name}.scales"] = numpy.full((inputs // 128, outputs), 0.003, numpy.float16)
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    config = shape.config(tied=False).to_dict() | {"architectures": ["Qwen3ForCausalLM"]}
    config["quantization_config"] = {
        "quant_method": "awq",
        "bits": 4,
        "group_size": 128,
        "version": "gemm",
        "zero_point": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    words.tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_q4_k_m(shape: Shape, words: Checkpoint, folder: Path) -> Path:
    """With the tokenizer of `words`, a SmolLM2. As in llama.cpp's mix, some matrices have 6 bits."""
    writer = gguf.GGUFWriter(path := folder / "model.gguf", "qwen3")
    write_config(writer, shape.config(tied=False).to_dict())
    vocabulary = words.tokenizer.get_vocab()
    spare = [f"[PAD{token}]" for token in range(len(vocabulary), shape.vocabulary)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.__getitem__) + spare)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(vocabulary) + [gguf.TokenType.UNUSED] * len(spare))
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(words.tokenizer.to_str())["model"]["merges"]]
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, shape.layers)
    for name, sides in tensors(shape):
        stored = f"{names.get_name(name)}.weight"
        if len(sides) == 1:
            writer.add_tensor(stored, numpy.ones(sides, numpy.float32))
            continue
        is_fine = name == "lm_head" or (
            name.endswith(("v_proj", "down_proj")) and int(name.split(".")[2]) % 2 == 0
        )
        kind = gguf.GGMLQuantizationType["Q6_K" if is_fine else "Q4_K"]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random_bytes(sides[0], sides[1] // weights, size)
        # The f16 scales must not be random bits.
        blocks.view(numpy.float16)[..., [-1] if is_fine else [0, 1]] = [1e-5] if is_fine else [1e-4, 7.5e-4]
        writer.add_tensor(stored, blocks.reshape(sides[0], -1), raw_dtype=kind)
    finish(writer)
    return path
