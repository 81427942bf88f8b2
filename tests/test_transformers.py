"""The standard operators for language models, with free axes, against ONNX Runtime."""

import numpy as np

from nets import recipe


@recipe(60)
def test_attention(net):
    net.opset = 23
    shared, group, value_size = net.pick(1, 2), net.pick(1, 3), net.pick(4, 6)
    sizes = [(shared * group, 4), (shared, 4), (shared, value_size)]
    options = {"is_causal": net.pick(0, 1), "scale": net.pick(None, 2.0)}
    if net.pick(True, False):
        inputs = [net.input("n", "tokens", heads * size) for heads, size in sizes]
        options |= {"q_num_heads": shared * group, "kv_num_heads": shared}
    else:
        inputs = [net.input("n", heads, "tokens", size) for heads, size in sizes]
    past = [net.input("n", heads, "past", size) for heads, size in sizes[1:]]

    def total(shape, lengths):
        return [*shape[:-1], lengths["past"] + lengths["tokens"]]

    def flags(shape, lengths):
        visible = net.rng.random(total(shape, lengths)) < 0.7
        visible[..., 0] = True
        return visible

    axes = net.pick(["tokens", "total"], ["n", 1, "tokens", "total"])
    mask = net.pick(
        lambda: "",
        lambda: net.input(*axes, dtype=bool, make=flags),
        lambda: net.input(*axes, make=lambda *given: net.random(*total(*given))),
    )()
    return net.Attention(*inputs, mask, *past, softcap=net.pick(0.0, 0.2), outputs=3, **options)


@recipe(40)
def test_rotary_embedding(net):
    net.opset = 23
    width = net.pick(0, 4)
    x = net.pick(lambda: net.input("n", "tokens", 24), lambda: net.input("n", 3, "tokens", 8))()
    pairs = (width or 8) // 2
    if net.pick(True, False):
        ids = net.input(
            "n", "tokens", dtype=np.int64, make=lambda shape, _: net.rng.integers(9, size=shape)
        )
        angles = [net.random(9, pairs), net.random(9, pairs), ids]
    else:
        angles = [net.input("n", "tokens", pairs) for _ in range(2)]
    options = {"interleaved": net.pick(0, 1), "rotary_embedding_dim": width, "num_heads": 3}
    return [net.RotaryEmbedding(x, *angles, **options)]
