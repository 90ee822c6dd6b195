"""Linear layers on the oneDNN inside PyTorch, as `torch.compile` makes them of frozen weights.

On AMD processors, PyTorch's default product can leave AVX-512 unused and run at half this speed.
"""

import torch


class PackedLinear(torch.nn.Module):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach())
        self.bias = None if bias is None else bias.detach()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
            inputs, self.packed, self.bias, "none", [], ""
        )
        return outputs


def pack_linear_layers(model: torch.nn.Module) -> None:
    for name, child in model.named_children():
        if isinstance(child, torch.nn.Linear):
            setattr(model, name, PackedLinear(child.weight, child.bias))
        else:
            pack_linear_layers(child)
