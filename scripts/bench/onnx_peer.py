"""ONNX Runtime on an encoder, in f32 or with its dynamic int8. Needs onnx and onnxruntime.

BERT's graph is written in the fused operators that its transformer optimiser aims for, so that no
exporter's pattern can go unmatched. DeBERTa has no fused attention, and is exported by PyTorch.
"""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
import onnx
import onnxruntime
import onnxruntime.quantization
from checkpoints import Checkpoint
from workloads import Pairs, Timing

INPUTS = {"ids": "ids", "types": "type_ids", "mask": "attention_mask"}
FUSED = {"EmbedLayerNormalization", "Attention", "SkipLayerNormalization", "BiasGelu"}


def fused_graph(checkpoint: Checkpoint) -> bytes:
    config, weights, epsilon = checkpoint.config, checkpoint.weights(), checkpoint.config["layer_norm_eps"]
    nodes: list[Any] = []
    constants: list[Any] = []

    def constant(array: Any) -> str:
        constants.append(onnx.numpy_helper.from_array(numpy.array(array), f"constant{len(constants)}"))
        return str(constants[-1].name)

    def node(operator: str, *inputs: str, also: tuple[str, ...] = (), **settings: Any) -> str:
        name, domain = f"node{len(nodes)}", "com.microsoft" if operator in FUSED else ""
        nodes.append(onnx.helper.make_node(operator, inputs, [name, *also], domain=domain, **settings))
        return name

    def layer(*names: str) -> list[str]:
        """The weight, turned to face its input, and the bias of one layer or of several joined."""
        parts = ([weights[f"{name}.{part}"] for name in names] for part in ("weight", "bias"))
        return [constant(numpy.concatenate(own).T) for own in parts]

    def add_and_norm(x: str, skipped: str, place: str) -> str:
        weight, bias = layer(f"{place}.dense")
        norm = layer(f"{place}.LayerNorm")
        return node(
            "SkipLayerNormalization", node("MatMul", x, weight), skipped, *norm, bias, epsilon=epsilon
        )

    kinds = ("word", "position", "token_type")
    tables = [constant(weights[f"bert.embeddings.{kind}_embeddings.weight"]) for kind in kinds]
    inputs = ["ids", "types", *tables, *layer("bert.embeddings.LayerNorm"), "mask"]
    x = node("EmbedLayerNormalization", *inputs, also=("lengths",), epsilon=epsilon)
    for index in range(config["num_hidden_layers"]):
        place = f"bert.encoder.layer.{index}"
        joined = layer(*(f"{place}.attention.self.{part}" for part in ("query", "key", "value")))
        attended = node("Attention", x, *joined, "lengths", num_heads=config["num_attention_heads"])
        x = add_and_norm(attended, x, f"{place}.attention.output")
        weight, bias = layer(f"{place}.intermediate.dense")
        x = add_and_norm(node("BiasGelu", node("MatMul", x, weight), bias), x, f"{place}.output")
    pooled = node("Gemm", node("Gather", x, constant(0), axis=1), *layer("bert.pooler.dense"))
    logits = node("Gemm", node("Tanh", pooled), *layer("classifier"))

    describe, types = onnx.helper.make_tensor_value_info, onnx.TensorProto
    given = [describe(name, types.INT32, ["batch", "length"]) for name in INPUTS]
    graph = onnx.helper.make_graph(nodes, "reranker", given, [describe(logits, types.FLOAT, None)], constants)
    operators = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
    return bytes(onnx.helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString())


def export(checkpoint: Checkpoint, path: Path) -> None:
    import torch
    from transformers_peer import Transformers

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = Transformers(checkpoint).model

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> Any:
            return self.model(input_ids=ids, attention_mask=mask).logits

    names, example = ["ids", "mask"], torch.ones(2, 9, dtype=torch.int32)
    axes = {name: {0: "batch", 1: "length"} for name in names}
    torch.onnx.export(
        Logits().eval(), (example, example.clone()), path, input_names=names, dynamic_axes=axes, dynamo=False
    )


class OnnxRuntime:
    def __init__(self, checkpoint: Checkpoint, dtype: str = "f32") -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            if checkpoint.config["model_type"] == "bert":
                path.write_bytes(fused_graph(checkpoint))
            else:
                export(checkpoint, path)
            if dtype == "int8":
                onnxruntime.quantization.quantize_dynamic(
                    path,
                    path := path.with_stem(dtype),
                    op_types_to_quantize=["MatMul", "Attention"],
                    per_channel=True,
                    extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
                )
            self.session = onnxruntime.InferenceSession(path, options)

    def time(self, work: Pairs, batch_size: int) -> Timing:
        """In batches of like length."""
        pairs = work.checkpoint.tokenizer.encode_batch(work.pairs)
        order = sorted(range(len(pairs)), key=lambda index: len(pairs[index].ids))
        start, outputs = time.perf_counter(), numpy.zeros(len(pairs))
        for first in range(0, len(order), batch_size):
            batch = [pairs[index] for index in order[first : first + batch_size]]
            for pair in batch:
                pair.pad(len(batch[-1].ids))
            given = {
                name: numpy.array([getattr(pair, INPUTS[name]) for pair in batch], numpy.int32)
                for name in (entry.name for entry in self.session.get_inputs())
            }
            logits = self.session.run(None, given)[0]
            if work.task == "nli":
                logits = logits - numpy.logaddexp.reduce(logits, 1, keepdims=True)
            label = work.checkpoint.config["label2id"]["entailment"] if work.task == "nli" else 0
            outputs[order[first : first + batch_size]] = logits[:, label]
        return Timing(time.perf_counter() - start, outputs.tolist())
