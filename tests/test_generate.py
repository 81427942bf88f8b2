"""The example `generate` on seeded decoders, against ONNX Runtime with the cache passed by hand."""

import json

import numpy as np
import pytest
from onnx import helper

from cases import EXAMPLES
from image_nets import call
from nets import Net, peer_session

WORDS, KEY_HEADS, DEPTH = 40, 2, 16


def named_input(net, name, *shape, dtype=np.float32):
    net.inputs.append((name, shape, np.dtype(dtype)))
    return name


def named_output(net, name, value):
    net.nodes.append(helper.make_node("Identity", [value], [name]))
    return name


def decoder(seed, groups, window):
    """`groups` heads share their keys. With a `window`, only that many tokens stay in the cache."""
    net, width, outputs = Net(seed), KEY_HEADS * groups * DEPTH, []
    ids, places = (
        named_input(net, it, "n", "t", dtype=np.int64) for it in ("input_ids", "position_ids")
    )
    x = net.Add(
        net.Gather(net.random(WORDS, width), ids), net.Gather(net.random(200, width), places)
    )

    def heads(count):
        product = net.MatMul(x, net.random(width, count * DEPTH))
        return net.Transpose(net.Reshape(product, [0, 0, count, DEPTH]), perm=[0, 2, 1, 3])

    def cached(name):
        past = named_input(net, f"past_key_values.{name}", "n", KEY_HEADS, "past", DEPTH)
        every = net.Concat(past, heads(KEY_HEADS), axis=2)
        kept = net.Slice(every, [-window], [10_000], [2]) if window else every
        outputs.append(named_output(net, f"present.{name}", kept))
        repeated = net.Expand(net.Unsqueeze(every, [2]), [1, 1, groups, 1, 1])
        shape = net.Concat(
            net.length(x, 0), [KEY_HEADS * groups], net.length(every, 2), [DEPTH], axis=0
        )
        return net.Reshape(repeated, shape)

    for layer in range(2):
        keys, values = cached(f"{layer}.key"), cached(f"{layer}.value")
        scores = net.MatMul(heads(KEY_HEADS * groups), net.Transpose(keys, perm=[0, 1, 3, 2]))
        new, total = net.length(x, 1), net.length(keys, 2)
        shut = net.Expand(-1e9, net.Concat(new, total, axis=0))
        mask = net.Trilu(shut, net.Squeeze(net.Add(net.Sub(total, new), [1])))
        mixed = net.MatMul(net.Softmax(net.Add(scores, mask)), values)
        x = net.Tanh(
            net.Add(x, net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, width]))
        )
    logits = named_output(net, "logits", net.MatMul(x, net.random(width, WORDS)))
    return net.model([logits, *outputs])


def greedy(model, prompt, count):
    session, tokens, seen = peer_session(model), list(prompt), 0
    names = [it.name for it in session.get_inputs() if it.name.startswith("past")]
    cache = [np.zeros((1, KEY_HEADS, 0, DEPTH), np.float32)] * len(names)
    for _ in range(count):
        feed = {"input_ids": [tokens[seen:]], "position_ids": [list(range(seen, len(tokens)))]}
        logits, *cache = session.run(None, feed | dict(zip(names, cache, strict=True)))
        seen = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def generate(folder, model, *flags):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return call([EXAMPLES / "generate", folder / "model.onnx"], *flags)


@pytest.mark.parametrize(("groups", "window", "length"), [(1, 0, 1), (3, 0, 150), (2, 6, 4)])
def test_tokens_are_those_of_onnx_runtime(tmp_path, groups, window, length):
    model, prompt = decoder(groups, groups, window), np.arange(length, dtype=np.int32) * 7 % WORDS
    np.save(tmp_path / "ids.npy", prompt)
    ran = generate(tmp_path, model, "--ids", tmp_path / "ids.npy", "--tokens", 24, "--json")
    assert ran.returncode == 0, ran.stderr
    report = json.loads(ran.stdout)
    assert report["tokens"] == greedy(model, prompt.tolist(), 24)
    assert len(set(report["tokens"])) > 4
    assert (report["cache_bytes_copied"] > 0) == (window > 0)


def test_a_prompt_becomes_text(tmp_path):
    model, vocabulary = decoder(0, 1, 0), {f"w{word}": word for word in range(WORDS)}
    assert "give --tokenizer" in generate(tmp_path, model, "--prompt", "w3").stderr
    words = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"}
    tokenizer = {"version": "1.0", "model": words, "pre_tokenizer": {"type": "Whitespace"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    ran = generate(tmp_path, model, "--prompt", "w3 w17", "--tokens", 5)
    assert ran.stdout.split() == [f"w{word}" for word in greedy(model, [3, 17], 5)], ran.stderr
