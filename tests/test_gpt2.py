"""Lesson 35: its weights, its prompts, and its text beside that of `transformers`."""

import json
import re
import shutil

import pytest
import torch

from course import paths
from course.gpt2 import export, tokens
from course.tools import hub
from support import HAS_GPU, NO_GPU, needs_gpu, passed, run, run_binary

LESSON = "35-gpt2"
CONTEXT = 64
PROMPTS = ["naïve 🙂 $(x) `y`", "--- A ---", 'say "hi";\r\n日本']


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def tiny(transformers, tmp_path_factory):
    """A GPT-2 in the hub's form, with a token for each byte and weights that choose clearly."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    folder = tmp_path_factory.mktemp("tiny gpt2")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({each: i for i, each in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    sizes = {"n_layer": 1, "n_embd": 64, "n_head": 2, "n_positions": CONTEXT, "vocab_size": 256}
    config = transformers.GPT2Config(**sizes, initializer_range=0.2, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).bfloat16().save_pretrained(folder)
    return folder


def printed(outcome, label):
    return [json.loads(each) for each in re.findall(rf"^{label}: (.*)", outcome.text, re.MULTILINE)]


def greedy_text(transformers, folder, prompt, count):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = transformers.GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32)
    tokens = tokenizer.encode(prompt).ids
    for _ in range(count):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokenizer.decode(tokens[-count:])


def test_the_real_weights_write_what_transformers_writes(transformers):
    outcome = passed(LESSON)
    if "seeded random numbers" in outcome.text:
        pytest.skip("the real weights could not be fetched")
    [prompt], [continuation] = printed(outcome, "prompt"), printed(outcome, "continuation")
    assert prompt == "The capital of France is"
    folder = paths.ROOT / "models/gpt2"
    assert continuation.startswith(greedy_text(transformers, folder, prompt, 3))

    # The page quotes 12 tokens of the replay. This run, which other tests share, has the first 3.
    page = (paths.LESSONS / LESSON / "README.md").read_text()
    quoted = greedy_text(transformers, folder, prompt, 12)
    assert f"--new 12'\nprompt: {json.dumps(prompt)}\ncontinuation: {json.dumps(quoted)}\n" in page
    assert HAS_GPU or quoted.startswith(continuation)


def test_each_prompt_of_a_batch_goes_on_as_it_would_alone(transformers, tiny):
    flags = [word for prompt in PROMPTS for word in ("--prompt", prompt)]
    outcome = passed(LESSON, "--model", str(tiny), *flags, "--new", "4")
    prompts = [each.replace("\r\n", "\n") for each in PROMPTS]
    assert printed(outcome, "prompt") == prompts
    assert r'prompt: "say \"hi\";\n日本"' in outcome.lines
    expected = [greedy_text(transformers, tiny, each, 4) for each in prompts]
    assert printed(outcome, "continuation") == expected


def test_the_seed_decides_the_draws(tiny):
    def drawn(*seed):
        flags = ("--model", str(tiny), "--prompt", "A", "--top-k", "40", "--new", "4")
        return printed(passed(LESSON, *flags, *seed), "continuation")

    assert drawn("--seed", "1") == drawn("--SEED=1") != drawn("--seed", "2")


def test_the_last_token_may_fill_the_context(tiny):
    outcome = passed(LESSON, "--model", str(tiny), "--prompt", "x" * (CONTEXT - 3), "--new", "3")
    assert "check the cache against a fresh prefill: ok" in outcome.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt", ""], "--prompt is empty"),
        (["--prompt", "x" * CONTEXT], "64 tokens and 1 more are past the context of 64"),
        (["--prompt", "x" * 5000], "past the limit of 4096"),
        (["--prompt", "x"] * 33, "past the limit of 32 prompts"),
        (["--prompt", "x", "--tokens", "1"], "does not go with --tokens"),
        (["--tokens", "256"], "tokens end at 255"),
        (["--tokens", "1;;2"], "--tokens takes lists"),
        (["--random"], "--model goes with neither"),
    ],
)
def test_a_bad_prompt_is_invalid(tiny, flags, message):
    outcome = run(LESSON, "--model", str(tiny), *flags)
    assert outcome.word == "INVALID"
    assert message in outcome.text


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.safetensors", lambda data: data[:-1000], "cannot load the weights"),
        ("config.json", lambda data: data.replace(b'"gpt2"', b'"bert"'), "model_type is 'bert'"),
        ("config.json", lambda data: data.replace(b"gelu_new", b"relu"), "activation_function"),
        ("config.json", lambda data: data.replace(b'"n_layer": 1', b'"n_layer": 2'), "h.1."),
        ("tokenizer.json", lambda data: data[:50], "missing or damaged"),
    ],
)
def test_a_damaged_or_foreign_folder_is_invalid(tiny, tmp_path, file, damage, message):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    outcome = run(LESSON, "--model", str(folder))
    assert outcome.word == "INVALID"
    assert message in outcome.text


def test_a_folder_without_a_model_is_invalid(tmp_path):
    assert "has no config.json" in run(LESSON, "--model", str(tmp_path)).text


def test_without_weights_it_says_that_they_are_seeded():
    assert "weights: seeded random numbers" in run_binary(LESSON, *NO_GPU).stdout


@pytest.mark.parametrize(("card", "message"), [("t4", "needs Ampere"), ("b200", "use cuDNN")])
def test_what_no_prompt_would_mend_is_a_skip(card, message):
    done = run_binary(LESSON, "--gpu", card, "--tokens", "1,2")
    if card == "b200" and done.returncode == 0:
        pytest.skip("this cuDNN decodes on a B200")
    assert done.returncode == 77
    assert message in done.stdout


@needs_gpu
def test_a_second_start_builds_no_plan(tiny):
    passed(LESSON, "--model", str(tiny), "--prompt", "one")
    assert "plans: 0 built" in passed(LESSON, "--model", str(tiny), "--prompt", "another").text


def with_weights(change, name="model.safetensors"):
    def rewrite(folder):
        from safetensors.torch import load_file, save_file

        state = change(load_file(folder / "model.safetensors"))
        (folder / "model.safetensors").unlink()
        (torch.save if name.endswith(".bin") else save_file)(state, folder / name)

    return rewrite


def renamed(old, new):
    return with_weights(lambda state: {key.replace(old, new): x for key, x in state.items()})


def in_shards(folder):
    model = hub.model_in(folder, "GPT2LMHeadModel")
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="100KB")


def with_another_name_for_gelu(folder):
    config = (folder / "config.json").read_text()
    (folder / "config.json").write_text(config.replace("gelu_new", "gelu_pytorch_tanh"))


def with_a_padding_tokenizer(folder):
    tokenizer = tokens.tokenizer_in(folder)
    tokenizer.enable_padding(length=4)
    tokenizer.enable_truncation(4)
    tokenizer.save(str(folder / "tokenizer.json"))


def with_vocabulary_and_merges(folder):
    tokens.tokenizer_in(folder).model.save(str(folder))
    (folder / "tokenizer.json").unlink()


@pytest.mark.parametrize(
    "rewrite",
    [
        with_weights(dict, "pytorch_model.bin"),
        renamed("transformer.wte", "lm_head"),
        renamed("transformer.", "_orig_mod.transformer."),
        renamed("transformer.", ""),
        in_shards,
        with_another_name_for_gelu,
        with_a_padding_tokenizer,
        with_vocabulary_and_merges,
    ],
)
def test_a_model_saved_in_another_way_gives_the_same_export(tiny, tmp_path, rewrite):
    rewrite(shutil.copytree(tiny, tmp_path / "other"))
    export.export(tiny, tmp_path / "usual.gpt2")
    export.export(tmp_path / "other", tmp_path / "other.gpt2")
    assert (tmp_path / "other.gpt2").read_bytes() == (tmp_path / "usual.gpt2").read_bytes()
    tokenizer = tokens.tokenizer_of(tmp_path / "other.gpt2")
    assert [len(tokenizer.encode(text).ids) for text in ("ab", "abcdefg")] == [2, 7]
