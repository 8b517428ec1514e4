"""Linear layers for inference on a CPU, whose weights are reordered once into oneDNN's blocked layout.

torch's default kernel reorders them in every call, which dominates a pass over the few tokens of a draft.
"""

import torch

_TYPICAL_ROW_COUNT = 16


class PackedLinear(torch.nn.Module):
    """Computes what `layer` does in float32, without a gradient. It uses the operators of torch's own compiler."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.in_features = layer.in_features
        self.out_features = layer.out_features
        self.bias = layer.bias
        self._packed_weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _TYPICAL_ROW_COUNT)

    @property
    def weight(self) -> torch.Tensor:
        """A copy in the usual layout, for a model that reads it directly."""
        return self._packed_weight.to_dense()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the layer's output."""
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed_weight, self.bias, "none", [], "")


def pack_linear_layers(model: torch.nn.Module) -> None:
    """Replace each plain float32 linear layer on a CPU, if torch has oneDNN. The model can then only run inference."""
    if not torch.backends.mkldnn.is_available():
        return
    for name in [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]:
        layer = model.get_submodule(name)
        assert isinstance(layer, torch.nn.Linear)
        if layer.weight.is_cpu and layer.weight.dtype == torch.float32:
            model.set_submodule(name, PackedLinear(layer))
