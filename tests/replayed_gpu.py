"""A stand-in for the runner's GPU: the replay, with rounding, and with a fault if one is given."""

import torch

from course.graphs import descriptors
from course.judging.runner import Config
from course.replay import graph as replay
from course.replay import placement, storage

PLAIN_ENGINE = Config(0, "-", "-", compiles=False, tf32=False, varies=False, fault="")


class ReplayedGpu:
    """`spoil(values)` changes each result, and `scribble(memory, places)` the bytes afterwards."""

    def __init__(self, graph, spoil=lambda values: values, scribble=lambda memory, places: None):
        self.graph, self.spoil, self.scribble = graph, spoil, scribble

    def run(self, before, places):
        memory = bytearray(before)
        scalars = {each.uid: each.value for each in self.graph.scalars}
        results = {each.uid for each in self.graph.results}

        def elements(spec, count):
            size = (count * storage.bits_of(spec.type) + 7) // 8
            return storage.elements_in(memoryview(memory)[places[spec.uid] :][:size], spec.type)

        def read(spec):
            if spec.by_value:
                return torch.full(spec.dims, scalars[spec.uid], dtype=torch.float64)
            return placement.read(spec, elements)

        def write(spec, values):
            values = self.spoil(values.clone()) if spec.uid in results else values
            values = storage.stored_as(values, storage.TYPES[spec.type])
            if spec.offsets:
                real, at = placement.ragged(spec, read(spec.offsets))
                elements(spec, spec.span)[at] = values[real]
            else:
                elements(spec, spec.span).as_strided(spec.dims, spec.strides).copy_(values)

        replay.evaluate(descriptors.of(self.graph)[-1], read, write)
        self.scribble(memory, places)
        return bytes(memory), False
