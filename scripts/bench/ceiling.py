"""The machine's ceiling: the fastest f32 matrix product that PyTorch, NumPy or oneDNN reaches."""

import timeit
from functools import partial

import numpy
import torch
from onednn import PackedLinear
from workloads import Timing


class Ceiling:
    def time(self) -> Timing:
        """The seconds of one operation, at the best size and in the best of several tries."""
        tries = []
        for size in (1152, 2304):
            a, b, product = (torch.rand(size, size) for _ in range(3))
            arrays = (a.numpy(), b.numpy(), product.numpy())
            for multiply in (
                partial(torch.mm, a, b, out=product),
                partial(numpy.matmul, *arrays),
                partial(PackedLinear(b, None).forward, a),
            ):
                tries.append(min(timeit.repeat(multiply, number=1, repeat=8)) / (2 * size**3))
        return Timing(min(tries), [])
