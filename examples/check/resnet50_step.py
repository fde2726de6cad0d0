"""Training steps of torchvision's ResNet-50 on one batch of noise."""

import argparse

import torch
import torchvision

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--half", action="store_true", help="fp16 autocast, and channels last")
options = parser.parse_args()

torch.manual_seed(0)
layout = torch.channels_last if options.half else torch.contiguous_format
model = torchvision.models.resnet50().to("cuda", memory_format=layout)
images = torch.randn(options.batch, 3, 224, 224).to("cuda", memory_format=layout)
labels = torch.randint(1000, [options.batch], device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)

for _ in range(options.steps):
    optimizer.zero_grad()
    with torch.autocast("cuda", enabled=options.half):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
    torch.autograd.backward(loss)
    optimizer.step()
print(f"loss of step {options.steps}: {loss.item():.6f}")
