"""The typed problem for attention that a text or a model states by its sizes and options."""

from dataclasses import dataclass

from course.graphs.form import Dims, Tensor, data_type, listed, packed, strides_of
from course.verdict import ToolLimit


def _bshd(dims: Dims) -> Dims:
    return strides_of(dims, (3, 1, 2, 0))


@dataclass(frozen=True)
class Attention:
    q: Tensor  # B, H, S, D, as k and v are
    k: Tensor
    v: Tensor
    o: Tensor | None = None  # if it is known
    causal: bool = False
    bottom_right: bool = False  # how the causal mask is aligned
    window: int = 0  # the keys that a query sees, its own included
    bias: Dims = ()
    dropout: float = 0
    backward: bool = False

    def _sizes_and_layout(self) -> list[str]:
        is_bshd = self.q.lies_as(_bshd(self.q.dims)) and not self.q.lies_as(packed(self.q.dims))
        words = ["--layout", "bshd"] * is_bshd
        for flag, tensor in (("q", self.q), ("kv", self.k), ("v", self.v), ("y", self.o)):
            if tensor and flag != "y":
                words += [f"--{flag}", listed(tensor.dims)]
            if tensor and not tensor.lies_as((_bshd if is_bshd else packed)(tensor.dims)):
                words += [f"--{flag}-strides", listed(tensor.strides)]
        if "--kv-strides" in words and "--v-strides" not in words:  # or V would take K's
            words += ["--v-strides", listed(self.v.strides)]
        return words

    @property
    def words(self) -> list[str]:
        is_square = self.q.dims[2] == self.k.dims[2]
        if (self.window and not self.causal) or (
            self.causal and self.bottom_right and not is_square
        ):
            raise ToolLimit("this tool knows only a top-left causal mask, with or without a window")
        if {self.k.type, self.v.type} != {self.q.type}:
            raise ToolLimit("this tool gives Q, K and V one type")
        words = ["attention", *self._sizes_and_layout()]
        words += ["--dtype", data_type(self.q.type).word, *["--causal"] * self.causal]
        words += ["--window", str(self.window)] * bool(self.window)
        words += ["--bias", listed(self.bias)] * bool(self.bias)
        words += ["--dropout", str(self.dropout)] * bool(self.dropout)
        return words + ["--backward"] * self.backward
