"""Generating from seeded models, against ONNX Runtime with the cache passed by hand."""

import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import bayplan
from cases import PROGRAM
from hub_server import Server
from image_nets import call
from language_models import (
    DEPTH,
    END,
    MS,
    START,
    WIDTH,
    concat_decoder,
    contents,
    cross_decoder,
    encoder,
    greedy,
    group_query_decoder,
    save,
    scripted,
)
from nets import Net, peer_session
from text_models import parse

ENDS = {"config.json": {"eos_token_id": END}}

DECODERS = {
    "concat": concat_decoder,
    "no mask": partial(concat_decoder, has_mask=False),
    "no cache": partial(concat_decoder, has_cache=False),
    "group query": group_query_decoder,
}
TEXT = "aé€😀 xyz"


def tokens_of(length, step=7):
    return [index * step % 256 for index in range(1, length + 1)]


def generate(model, *flags):
    return call([PROGRAM, "generate", model], *flags)


def report(model, *flags):
    ran = generate(model, "--json", *flags)
    assert ran.returncode == 0, ran.stderr
    return [json.loads(line) for line in ran.stdout.splitlines()]


@pytest.fixture
def script(tmp_path):
    model = scripted([*TEXT.encode(), END])
    return save(tmp_path, {"onnx/model.onnx": model, "config.json": {"eos_token_id": [1, END]}})


@pytest.mark.skipif(not Path("/usr/share/vulkan/icd.d").exists(), reason="needs a GPU adapter")
def test_python_generates_on_the_gpu_and_a_fork_can_drop_the_generator(tmp_path):
    model, prompt = group_query_decoder(), tokens_of(5)
    save(tmp_path, {"model.onnx": model})
    # In a process of its own, since the driver's threads would be in every later fork.
    script = f"""if True:
        import os, sys, bayplan
        generator = bayplan.Generator(sys.argv[1], target="gpu")
        print(generator.generate({prompt}, max_tokens=8).tokens, flush=True)
        if child := os.fork():
            raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        try:
            generator.generate({prompt})
        except bayplan.DeviceError:
            del generator
            os._exit(0)
        os._exit(1)
    """
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], timeout=300)
    assert json.loads(printed) == greedy(model, prompt, 8)


@pytest.mark.parametrize("length", [1, 5, 600])
@pytest.mark.parametrize("kind", DECODERS)
def test_tokens_are_those_of_onnx_runtime(tmp_path, kind, length):
    model, prompt = DECODERS[kind](), tokens_of(length)
    np.save(tmp_path / "ids.npy", np.array(prompt, np.int32))
    save(tmp_path, {"model.onnx": model, "tokenizer.json": None})
    (found,) = report(tmp_path / "model.onnx", "--ids", tmp_path / "ids.npy", "--tokens", 16)
    assert found["tokens"] == greedy(model, prompt, 16)
    assert len(set(found["tokens"])) > 4
    assert (found["text"], found["end"], found["cache_bytes_copied"]) == (None, "length", 0)
    assert found["tokens_per_s"] > 0 and found["prompt_tokens_per_s"] > 0


@pytest.mark.parametrize("level", [0, 1, 4])
def test_only_a_file_that_asks_for_it_has_its_activations_rounded(level):
    net = Net(0)
    x, codes = net.input("n", 96), net.rng.integers(256, size=(400, 3, 16), dtype=np.uint8)
    options = {"K": 96, "N": 400, "block_size": 32, "accuracy_level": level}
    model = net.model([net.MatMulNBits(x, codes, net.random(400, 3), **options, **MS)])
    function, feed = bayplan.compile(model), {x: net.random(5, 96).astype(np.float32)}
    (found,), (expected,) = function.run(feed).values(), peer_session(model).run(None, feed)
    assert ("8-bit input" in function.plan().steps[0].kernel) == (level == 4)
    # Where ONNX Runtime has no 8-bit kernel for the processor, it keeps floats.
    assert np.abs(found - expected).max() <= (1e-2 if level == 4 else 1e-4) * np.abs(expected).max()


@pytest.mark.parametrize("tokens", [1, 20])
def test_attention_gives_an_entry_the_bits_that_it_gets_alone(tokens):
    """Products that round their input would magnify any difference."""
    function = bayplan.compile(
        parse("""(float[n, t, 128] x, float[n, 1, p, 32] k, float[n, 1, p, 32] v, int32[n] last,
            int32 all) => (float[n, t, 64] y) { y, keys, values =
            com.microsoft.GroupQueryAttention <num_heads=2, kv_num_heads=1> (x, , , k, v, last, all)
        }""")
    )
    rng, lengths = np.random.default_rng(0), [3, 90, 170, 300, 601]
    x = rng.standard_normal((len(lengths), tokens, 128), np.float32)
    keys, values = rng.standard_normal((2, len(lengths), 1, max(lengths), 32), np.float32)

    def attend(entries):
        ends = np.int32(lengths)[entries] + tokens
        pasts = (it[entries, :, : ends.max() - tokens] for it in (keys, values))
        return function(x[entries], *pasts, ends - 1, ends.max())["y"]

    alone = [attend([entry])[0] for entry in range(len(lengths))]
    np.testing.assert_array_equal(attend(slice(None)), alone)


def test_a_cache_that_slides_is_copied(tmp_path):
    model = concat_decoder(has_mask=False, window=6)
    (found,) = report(save(tmp_path, {"model.onnx": model}), "--prompt", "abcd", "--tokens", 16)
    assert found["tokens"] == greedy(model, b"abcd", 16)
    assert found["cache_bytes_copied"] > 0


@pytest.mark.parametrize("lengths", [(1, 2), (9, 9), (3, 150, 1, 40)])
@pytest.mark.parametrize("kind", DECODERS)
def test_each_prompt_of_a_batch_gets_what_it_gets_alone(tmp_path, kind, lengths):
    model = DECODERS[kind]()
    prompts = [tokens_of(length, 3 + 2 * index) for index, length in enumerate(lengths)]
    alone = [greedy(model, prompt, 10) for prompt in prompts]
    # This ends one answer early, while the others go on.
    end = alone[-1][3]
    save(tmp_path, {"model.onnx": model, "genai_config.json": {"model": {"eos_token_id": end}}})
    answers = bayplan.Generator(tmp_path).generate_batch(prompts, max_tokens=10)
    for answer, tokens in zip(answers, alone, strict=True):
        assert answer.tokens == (tokens[: tokens.index(end) + 1] if end in tokens else tokens)
        assert answer.end == ("end_token" if end in tokens else "length")


@pytest.mark.parametrize(
    "decoders",
    [["decoder_model"], ["decoder_model", "decoder_with_past_model"], ["decoder_model_merged"]],
)
def test_an_encoder_runs_before_its_decoder(tmp_path, decoders):
    files = {f"{name}.onnx": cross_decoder(name) for name in decoders}
    files |= {"encoder_model.onnx": encoder(), "config.json": {"decoder_start_token_id": START}}
    prompts = ["a longer prompt", "short"]
    answers = bayplan.Generator(save(tmp_path, files)).generate_batch(prompts, max_tokens=12)
    for prompt, answer in zip(prompts, answers, strict=True):
        ids, mask = np.array([list(prompt.encode())]), np.ones((1, len(prompt)), np.int64)
        (states,) = peer_session(encoder()).run(None, {"input_ids": ids, "attention_mask": mask})
        given = {"encoder_hidden_states": states, "encoder_attention_mask": mask}
        assert answer.tokens == greedy(cross_decoder("decoder_model"), [START], 12, **given)
    assert answers[0].tokens != answers[1].tokens


def test_features_are_answered_after_a_language_and_a_task(tmp_path):
    config = {"decoder_start_token_id": START, "lang_to_id": {"<|de|>": 1, "<|en|>": 2}}
    config |= {"task_to_id": {"transcribe": 3}, "no_timestamps_token_id": 4}
    files = {"encoder_model.onnx": encoder(reads_features=True), "generation_config.json": config}
    save(
        tmp_path,
        files | {"decoder_model_merged.onnx": cross_decoder("decoder_model_merged", False)},
    )
    features = np.random.default_rng(0).normal(size=(5, WIDTH))
    np.save(tmp_path / "features.npy", features)
    states = np.tanh(features[None]).astype(np.float32)
    for language, token in [("de", 1), ("EN", 2)]:
        flags = ["--features", tmp_path / "features.npy", "--language", language, "--tokens", 8]
        model = cross_decoder("decoder_model", False)
        expected = greedy(model, [START, token, 3, 4], 8, encoder_hidden_states=states)
        assert report(tmp_path, *flags)[0]["tokens"] == expected
    generator = bayplan.Generator(tmp_path)
    assert generator.generate(features, language="en", max_tokens=8).tokens == expected
    with pytest.raises(bayplan.ArgumentError, match="no language `xx`"):
        generator.generate(features, language="xx")
    with pytest.raises(bayplan.ArgumentError, match="reads features"):
        generator.generate("text")


def test_text_streams_in_whole_characters(script):
    generator = bayplan.Generator(script)
    assert list(generator.stream("?")) == list(TEXT)
    assert generator.generate("?").tokens == [*TEXT.encode(), END]
    assert generator.generate("?", max_tokens=4).text == "aé"
    assert generator.generate("?", max_tokens=0).tokens == []
    assert generator.generate("?", max_tokens=16, ignore_eos=True).text == TEXT + "a"
    assert generate(script, "--prompt", "?").stdout == TEXT + "\n"
    assert generate(script, "--prompt", "aé€", "--prompt", "x").stdout == "😀 xyz\n---\nyz\n"


def test_a_stop_text_is_never_shown_and_its_look_alikes_are(script):
    generator = bayplan.Generator(script)
    assert list(generator.stream("?", stop=["€😀 x", "z"])) == ["a", "é"]
    assert list(generator.stream("?", stop=["é€!", "z!"])) == ["a", "é€😀", *" xyz"]
    assert generator.generate("?", stop=" x").end == "stop"


def test_a_seed_repeats_the_draws(tmp_path):
    generator = bayplan.Generator(save(tmp_path, {"model.onnx": concat_decoder()}))
    draw = partial(generator.generate, "abc", temperature=2, top_p=0.9, max_tokens=20)
    assert draw(seed=1) == draw(seed=1) != draw(seed=2)
    assert draw() != draw()
    flags = ["--prompt", "abc", "--temperature", 2, "--top-p", 0.9, "--tokens", 20, "--seed", 1]
    assert report(tmp_path, *flags)[0]["tokens"] == draw(seed=1).tokens


@pytest.mark.parametrize(
    ("script", "text"),
    [(b"", ""), (b"ab\xe2cd", "ab\ufffdcd"), (b"\n\xe2\xc3\xa9z", "\n\ufffdéz"), (b"a\xe2", "a")],
)
def test_an_answer_has_none_of_the_prompt_and_outlasts_stray_bytes(tmp_path, script, text):
    generator = bayplan.Generator(save(tmp_path, ENDS | {"model.onnx": scripted([*script, END])}))
    assert generator.generate("Hello?").text == text


def test_padding_takes_no_room_from_a_short_prompt(tmp_path):
    config = {"text_config": {"max_position_embeddings": 16}}
    save(tmp_path, {"model.onnx": concat_decoder(), "config.json": config})
    generator, prompts = bayplan.Generator(tmp_path), ["a", "b" * 14]
    together = generator.generate_batch(prompts, max_tokens=10)
    assert [len(it.tokens) for it in together] == [10, 3]
    assert together == [generator.generate(it, max_tokens=10) for it in prompts]


@pytest.mark.parametrize("files", [{}, {"tokenizer.json": None}])
def test_files_are_found_above_a_model_that_is_named_from_below(tmp_path, monkeypatch, files):
    save(tmp_path, ENDS | files | {"onnx/model.onnx": scripted([7, END]), "onnx/below/it": ""})
    monkeypatch.chdir(tmp_path / "onnx" / "below")
    assert bayplan.Generator("../model.onnx").generate(np.array([[1, 2]])).tokens == [7, END]


def test_a_full_context_is_a_message(tmp_path):
    save(tmp_path, {"model.onnx": concat_decoder(), "config.json": {"n_positions": 8}})
    ran = generate(tmp_path, "--prompt", "abcdef", "--json")
    assert (len(json.loads(ran.stdout)["tokens"]), ran.returncode) == (3, 0)
    assert "the context is full" in ran.stderr
    assert "has 9 tokens, and the model holds 8" in generate(tmp_path, "--prompt", "a" * 9).stderr


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("", {}, "no tokens"),
        ([300], {}, "token 300"),
        ([-1], {}, "whole numbers"),
        ([0.5], {}, "a prompt must be"),
        ("a", {"temperature": -1}, "temperature is -1"),
        ("a", {"top_p": float("nan")}, "top-p is NaN"),
        ("a", {"repetition_penalty": 0}, "above 0"),
        ("a", {"stop": ""}, "must not be empty"),
        ("a", {"max_new_tokens": 1}, "no such setting"),
    ],
)
def test_bad_calls_are_named(script, prompt, settings, message):
    with pytest.raises(bayplan.ArgumentError, match=message):
        bayplan.Generator(script).generate(prompt, **settings)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no .onnx decoder"),
        ({"a.onnx": "", "b.onnx": ""}, "several variants"),
        ({"model.onnx": encoder()}, "no output `logits`"),
        ({"model.onnx": scripted([1]), "tokenizer.json": None}, "no tokenizer.json"),
        ({"model.onnx": scripted([1]), "config.json": "{"}, "config.json`: EOF"),
        ({"decoder_model.onnx": cross_decoder("decoder_model")}, "no encoder_model.onnx"),
    ],
)
def test_bad_folders_are_named(tmp_path, files, message):
    ran = generate(save(tmp_path, files), "--prompt", "a")
    assert ran.returncode == 1 and message in ran.stderr


def test_ctrl_c_stops_the_answer(script):
    command = [PROGRAM, "generate", script, "--prompt=?", "--ignore-eos", f"--tokens={10**9}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"a"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0].endswith(b"\n") and process.returncode == 130


def test_a_repository_gives_only_the_files_of_one_variant(tmp_path):
    files = {
        "onnx/model.onnx": scripted([*b"full", END]),
        "onnx/model_q4.onnx": scripted([*b"q4", END]),
    }
    files |= {"config.json": {"eos_token_id": END}, "model.safetensors": "", "../escape.onnx": ""}
    with Server(contents(files)) as hub:

        def run(name, **more):
            variables = {"HF_ENDPOINT": hub.address, "HF_HOME": str(tmp_path)} | more
            command = [PROGRAM, "generate", f"hf:{name}", "--prompt=?", "--tokens=2"]
            return subprocess.run(
                command, env=variables, capture_output=True, text=True, check=False
            )

        assert run("me/m/onnx/model_q4.onnx").stdout == "q4\n"
        wanted = ["config.json", "onnx/model_q4.onnx", "revision/main", "tokenizer.json"]
        assert sorted(hub.downloads()) == wanted
        default = run("me/m")
        assert default.stdout == "fu\n" and default.stderr.endswith("one of onnx/model_q4.onnx\n")
        hub.requests.clear()
        assert run("me/m").stdout == "fu\n" and hub.requests == []
        for listing in tmp_path.glob("hub/*/.listings/*"):
            listing.unlink()
        assert run("me/m", HF_HUB_OFFLINE="1").stdout == "fu\n"
        assert "HF_HUB_OFFLINE" in run("me/other", HF_HUB_OFFLINE="1").stderr


def test_bench_and_plan_take_the_lengths_that_the_model_requires(tmp_path):
    model = save(tmp_path, {"model.onnx": group_query_decoder()}) / "model.onnx"
    for command in (["plan"], ["bench", "--seconds=0"]):
        ran = call([PROGRAM, *command], model, "--dim=t=7")
        assert ran.returncode == 0, ran.stderr
        assert f"kv_cache_dim={DEPTH};" in ran.stderr and "total=7;" in ran.stderr
    assert bayplan.compile(model).plan().steps
