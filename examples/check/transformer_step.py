"""A training step of a small causal transformer with cuDNN's attention, in bf16 and in fp16."""

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

WORDS, WIDTH, HEADS, LENGTH, BATCH = 1000, 256, 4, 256, 4

torch.manual_seed(0)
embed, unembed = nn.Embedding(WORDS, WIDTH).cuda(), nn.Linear(WIDTH, WORDS).cuda()
layer = nn.TransformerEncoderLayer(WIDTH, HEADS, dropout=0, batch_first=True, norm_first=True)
blocks = nn.TransformerEncoder(layer, num_layers=2, enable_nested_tensor=False).cuda()
optimizer = torch.optim.AdamW(nn.ModuleList([embed, blocks, unembed]).parameters())
tokens = torch.randint(WORDS, [BATCH, LENGTH + 1], device="cuda")
causal = nn.Transformer.generate_square_subsequent_mask(LENGTH).cuda()

for dtype in (torch.bfloat16, torch.float16):
    optimizer.zero_grad()
    scaler = torch.GradScaler(enabled=dtype == torch.float16)
    with torch.autocast("cuda", dtype), sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        logits = unembed(blocks(embed(tokens[:, :-1]), causal, is_causal=True))
        loss = nn.functional.cross_entropy(logits.mT, tokens[:, 1:])
    torch.autograd.backward(scaler.scale(loss))
    scaler.step(optimizer)
    print(f"loss in {dtype}: {loss.item():.4f}")
