"""Attention over 192 tokens, with an additive mask for a sequence that has only 150."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

torch.manual_seed(0)
q, k, v = (torch.randn(2, 3, 192, 64, device="cuda").bfloat16().requires_grad_() for _ in "qkv")
is_token = torch.arange(192, device="cuda") < torch.tensor([[192], [150]], device="cuda")
allowed = is_token[:, None, :, None] & is_token[:, None, None, :]
mask = torch.where(allowed, 0.0, -1000.0).bfloat16()

with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
    output = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
dq, _, _ = torch.autograd.grad(output, (q, k, v), torch.randn_like(output))
print(f"NaN in dQ: {dq.isnan().sum().item()}")
