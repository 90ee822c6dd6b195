"""ONNX Runtime on a BERT reranker. Needs onnx and onnxruntime.

The graph is written in the fused operators that its transformer optimiser aims for, so that no
exporter's pattern can go unmatched.
"""

import os
import time
from typing import Any

import numpy
import onnx
import onnxruntime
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


class OnnxRuntime:
    def __init__(self, checkpoint: Checkpoint) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self.session = onnxruntime.InferenceSession(fused_graph(checkpoint), options)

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
                name: numpy.array([getattr(pair, key) for pair in batch], numpy.int32)
                for name, key in INPUTS.items()
            }
            outputs[order[first : first + batch_size]] = self.session.run(None, given)[0][:, 0]
        return Timing(time.perf_counter() - start, outputs.tolist())
