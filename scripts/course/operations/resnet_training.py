"""A ResNet in training, from the flat parameters of lesson 39, and SGD with momentum."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from course.operations import operation

EPSILON, FACTOR = (torch.tensor(each).item() for each in (1e-5, 0.1))  # as fp32 has them


class Layer(nn.Module):
    def __init__(self, name: str, inputs: int, outputs: int, window: int, stride: int) -> None:
        super().__init__()
        self.name = name
        self.convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, EPSILON, FACTOR)

    def forward(self, x: Tensor) -> Tensor:
        normed: Tensor = self.norm(self.convolution(x))
        return normed


class OwnDecisions:
    def relu(self, x: Tensor) -> Tensor:
        return x.relu_()

    def relu_and_pool(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x.relu_(), 3, 2, 1)


class GivenDecisions(OwnDecisions):
    """Opens the gates and takes the winners of a run, from what each of its ReLUs was given."""

    def __init__(self, row: Tensor) -> None:
        self._left = row

    def _next(self, like: Tensor) -> Tensor:
        given, self._left = self._left.tensor_split([like.numel()])
        return given.view(like.shape)

    def relu(self, x: Tensor) -> Tensor:
        return x * (self._next(x) > 0)

    def relu_and_pool(self, x: Tensor) -> Tensor:
        given = self._next(x)
        _, winners = functional.max_pool2d_with_indices(given, (3, 3), (2, 2), (1, 1))
        return (x * (given > 0)).flatten(2).gather(2, winners.flatten(2)).view(winners.shape)


class Block(nn.Module):
    def __init__(self, stage: int, index: int, inputs: int, narrow: int) -> None:
        super().__init__()
        name, stride = f"{stage + 1}.{index}", 2 if stage and not index else 1
        self.reduce = Layer(f"{name} reduce", inputs, narrow, 1, 1)
        self.middle = Layer(f"{name} middle", narrow, narrow, 3, stride)
        self.expand = Layer(f"{name} expand", narrow, 4 * narrow, 1, 1)
        self.shortcut = (
            nn.Identity() if index else Layer(f"{name} projection", inputs, 4 * narrow, 1, stride)
        )

    def forward(self, x: Tensor, decide: OwnDecisions) -> Tensor:
        branch = self.expand(decide.relu(self.middle(decide.relu(self.reduce(x)))))
        return decide.relu(branch + self.shortcut(x))


class ResNet(nn.Module):
    """With a width of 64 and blocks of 3, 4, 6 and 3, it is torchvision's ResNet-50."""

    def __init__(self, width: int, blocks: Sequence[int], classes: int) -> None:
        super().__init__()
        self.stem, self.blocks, channels = Layer("stem", 3, width, 7, 2), nn.ModuleList(), width
        for stage, count in enumerate(blocks):
            for index in range(count):
                self.blocks.append(Block(stage, index, channels, width << stage))
                channels = 4 * width << stage
        self.classifier = nn.Linear(channels, classes)
        self.decide = OwnDecisions()

    def forward(self, pictures: Tensor, labels: Tensor) -> Tensor:
        """Each picture's loss."""
        x = self.decide.relu_and_pool(self.stem(pictures))
        for block in self.blocks:
            x = block(x, self.decide)
        return functional.cross_entropy(self.classifier(x.mean((2, 3))), labels, reduction="none")

    def layers(self) -> list[Layer]:
        return [each for each in self.modules() if isinstance(each, Layer)]

    def named(self) -> Iterator[tuple[str, str, Tensor]]:
        """Each parameter, after its layer and its kind, in the lesson's order."""
        for layer in self.layers():
            yield layer.name, "filters", layer.convolution.weight
            yield layer.name, "scale", layer.norm.weight
            yield layer.name, "bias", layer.norm.bias
        yield "classifier", "filters", self.classifier.weight
        yield "classifier", "bias", self.classifier.bias

    @torch.no_grad()
    def load(self, filters: Tensor, scales: Tensor, biases: Tensor) -> "ResNet":
        """Each layer's filters are stored with their channels last."""
        self.to(filters)
        left = {"filters": filters, "scale": scales, "bias": biases}
        for _, kind, parameter in self.named():
            own, left[kind] = left[kind].tensor_split([math.prod(parameter.shape)])
            stored = parameter.movedim(1, -1) if kind == "filters" else parameter
            stored.copy_(own.view(stored.shape))
        return self


@operation
def resnet_losses(
    filters: Tensor,
    scales: Tensor,
    biases: Tensor,
    pictures: Tensor,
    labels: Tensor,
    width: int,
    blocks: Sequence[int],
    classes: int,
) -> dict[str, Tensor]:
    net = ResNet(width, blocks, classes).load(filters, scales, biases)
    with torch.no_grad():
        return {"losses": net(pictures, labels.long())}


def _running_statistics(net: ResNet) -> Tensor:
    """The classifier has no norm, so its columns stay at 0 and 1."""
    unused = torch.zeros_like(net.classifier.bias)
    norms = [layer.norm.state_dict() for layer in net.layers()]
    means = torch.cat([*(each["running_mean"] for each in norms), unused])
    return torch.stack([means, torch.cat([*(each["running_var"] for each in norms), unused + 1])])


@operation
def resnet_gradients(
    filters: Tensor,
    scales: Tensor,
    biases: Tensor,
    pictures: Tensor,
    labels: Tensor,
    decisions: Tensor,
    width: int,
    blocks: Sequence[int],
    classes: int,
    loss_scale: float,
) -> dict[str, Tensor]:
    net = ResNet(width, blocks, classes).load(filters, scales, biases)
    net.decide = GivenDecisions(decisions)
    losses = net(pictures, labels.long())
    results = {"losses": losses, "running statistics": _running_statistics(net)}
    found = torch.autograd.grad(loss_scale * losses.mean(), [each for *_, each in net.named()])
    for (layer, kind, _), gradient in zip(net.named(), found, strict=True):
        sizes = (*gradient.shape, 1, 1)[:4] if kind == "filters" else (1, -1, 1, 1)
        results[f"{layer} {kind}"] = gradient.reshape(sizes)
    return results


@operation
def sgd(
    weights: Tensor,
    speeds: Tensor,
    gradient: Tensor,
    rate: float,
    momentum: float,
    loss_scale: float,
) -> dict[str, Tensor]:
    weights = weights.clone()
    weights.grad = gradient / loss_scale
    optimizer = torch.optim.SGD([weights], rate, momentum)
    optimizer.state[weights]["momentum_buffer"] = speeds.clone()
    optimizer.step()
    return {"weights": weights}
