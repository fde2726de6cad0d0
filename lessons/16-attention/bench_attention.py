"""Unmasked attention in fp16 and BHSD, at three lengths."""

from course.bench.attention_peers import forward_case

CASES = [
    forward_case("attention_1024", (4, 16, 1024, 128), "fused, BHSD", plain=True),
    forward_case("attention_2048", (1, 32, 2048, 128), "fused, BHSD"),
    forward_case("attention_8192", (2, 16, 8192, 128), "fused, BHSD"),
]
