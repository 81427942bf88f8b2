"""The float operators of the com.microsoft domain, with free axes, against ONNX Runtime."""

import numpy as np
from onnx import TensorProto

from nets import recipe

MS = {"domain": "com.microsoft"}


def switch(net):
    """A value for an attribute that ONNX Runtime compares with 1, so that all others are off."""
    return net.pick(1, 1, 1, 0, -1, 2)


def maybe(net, make):
    return make() if net.pick(True, False) else ""


def integers(net, *shape, below, dtype=np.int32):
    return net.input(*shape, dtype=dtype, make=lambda shape, _: net.rng.integers(below, size=shape))


def key_mask(net, tokens, count_keys):
    """A mask in any of its forms, under which every query keeps the first key."""

    def flags(shape, lengths):
        mask = net.rng.integers(2, size=[*shape[:-1], count_keys(lengths)])
        mask[..., 0] = 1
        return mask

    def ends(_, lengths):
        return net.rng.integers(count_keys(lengths), size=lengths["n"]) + 1

    return net.pick(
        lambda: "",
        lambda: net.input("n", "keys", dtype=np.int32, make=flags),
        lambda: net.input("n", tokens, "keys", dtype=np.int32, make=flags),
        lambda: net.input("n", dtype=np.int32, make=ends),
    )()


def score_bias(net, tokens, count_keys):
    def draw(shape, lengths):
        return net.random(*shape[:-1], count_keys(lengths))

    shape = [net.pick(1, "n"), net.pick(1, 3), tokens, "keys"]
    return maybe(net, lambda: net.input(*shape, make=draw))


def softmax_options(net):
    return {
        "scale": net.pick(None, 0.0, 1.5),
        "unidirectional": switch(net),
        "mask_filter_value": net.pick(None, -2.0),
    }


@recipe(60)
def test_attention(net):
    x = net.input("n", "tokens", 10)
    past = maybe(net, lambda: net.input(2, "n", 3, "past", 4))
    widths = None if past else net.pick(None, [12, 12, 6])
    total = sum(widths or [36])

    def count_keys(lengths):
        return lengths["tokens"] + lengths.get("past", 0)

    mask = key_mask(net, "tokens", count_keys)
    bias = "" if past else score_bias(net, "tokens", count_keys)
    options = {"num_heads": 3, "qkv_hidden_sizes": widths, **softmax_options(net), **MS}
    inputs = [x, net.random(10, total), net.random(total), mask, past, bias]
    outputs = net.Attention(*inputs, outputs=2 if past else 1, **options)
    return outputs if past else [outputs]


@recipe(4, [3, 6])
def test_attention_with_left_padding(net):
    def bounds(_, lengths):
        return [*net.picks(lengths["n"], 2, 3), *net.picks(lengths["n"], 0, 1)]

    x, mask = net.input("n", "tokens", 8), net.input("bounds", dtype=np.int32, make=bounds)
    return [net.Attention(x, net.random(8, 24), net.random(24), mask, num_heads=2, **MS)]


@recipe(6)
def test_attention_ignores_a_mask_with_one_column(net):
    mask = integers(net, net.pick(1, "n"), 1, below=2)
    if net.pick(True, False):
        mask = net.input("rows", "columns", dtype=np.int32, make=lambda *_: [[0]])
    inputs = [net.input("n", "tokens", 8), net.random(8, 24), net.random(24), mask]
    return [net.Attention(*inputs, num_heads=2, mask_filter_value=-1e30, **MS)]


@recipe(80)
def test_multi_head_attention(net):
    kind = net.pick("self", "cross", "cached", "past")
    new = "tokens" if kind in ("self", "past") else "others"
    options = {"num_heads": 3, **softmax_options(net), **MS}
    # Against other tokens, only a lone query can be causal.
    tokens = 1 if options["unidirectional"] == 1 and new == "others" else "tokens"
    query = net.input("n", tokens, 12)
    shape = ["n", 3, new, 4] if kind == "cached" else ["n", new, 12]
    memory = [net.input(*shape) for _ in range(2)]
    past = [net.input("n", 3, "past", 4) for _ in range(2 * (kind == "past"))]

    def count_keys(lengths):
        return lengths[new] + lengths.get("past", 0)

    masks = [key_mask(net, tokens, count_keys), score_bias(net, tokens, count_keys)]
    inputs = [query, *memory, maybe(net, lambda: net.random(36)), *masks, *past]
    outputs = net.MultiHeadAttention(*inputs, outputs=3 if past else 1, **options)
    return outputs if past else [outputs]


@recipe(100)
def test_group_query_attention(net):
    shared, group, size = net.pick(1, 2), net.pick(1, 3), 32
    heads = [shared * group, shared, shared]
    # A prompt starts the cache, a step adds one token, and a chunk adds several to one entry.
    phase, spare = net.pick("prompt", "step", "chunk"), net.pick(0, 0, 7)
    batch, tokens = {"prompt": ("n", "tokens"), "step": ("n", 1), "chunk": (1, "tokens")}[phase]
    is_ragged = phase != "chunk" and net.pick(True, False)

    def count_past(lengths):
        return 0 if phase == "prompt" else lengths["past"]

    def count_keys(lengths):
        return count_past(lengths) + lengths.get("tokens", 1)

    def cache(shape, lengths):
        return net.random(shape[0], shared, count_past(lengths) + spare, size)

    def lasts(shape, lengths):
        lasts = np.full(shape, count_keys(lengths) - 1)
        if is_ragged:
            lasts[1:] = net.rng.integers(count_keys(lengths), size=len(lasts) - 1)
        return lasts

    if net.pick(True, False):
        inputs = [net.input(batch, tokens, count * size) for count in heads]
    else:
        inputs = [net.input(batch, tokens, sum(heads) * size), "", ""]
    inputs += [net.input(batch, shared, "past", size, make=cache) for _ in range(2)]
    inputs.append(net.input(batch, dtype=np.int32, make=lasts))
    if net.pick(True, False):
        mask = net.input("keys", make=lambda _, lengths: np.ones(count_keys(lengths)))
        inputs.append(net.Cast(net.Size(mask), to=TensorProto.INT32))
    else:
        inputs.append(net.input(dtype=np.int32, make=lambda _, lengths: count_keys(lengths)))

    options = {"do_rotary": switch(net), "rotary_interleaved": switch(net)}
    pairs = net.pick(8, 16)
    inputs += [net.random(20, pairs) if options["do_rotary"] else "" for _ in range(2)]
    positions = options["do_rotary"] and net.pick(True, False)
    inputs.append(integers(net, batch, tokens, below=9, dtype=np.int64) if positions else "")

    def bias(shape, lengths):
        return net.random(*shape[:-1], count_keys(lengths))

    inputs.append(maybe(net, lambda: net.input(1, heads[0], tokens, "keys", make=bias)))
    inputs.append(maybe(net, lambda: net.random(heads[0])))
    # Under a window, ONNX Runtime's kernels disagree with each other about a prompt's padding.
    windows = [] if is_ragged and phase == "prompt" else [1, 3]
    options |= net.pick({}, {"causal": 0}, *[{"local_window_size": size} for size in windows])
    options |= {
        "scale": net.pick(None, 1.5),
        "smooth_softmax": net.pick(None, switch(net)),
        "softcap": net.pick(0.0, 0.3),
    }
    return net.GroupQueryAttention(
        *inputs, num_heads=heads[0], kv_num_heads=shared, outputs=3, **options, **MS
    )


@recipe(40)
def test_rotary_embedding(net):
    x = net.pick(lambda: net.input("n", "tokens", 24), lambda: net.input("n", 3, "tokens", 8))()
    options = net.pick({}, {"num_heads": 3}, {"num_heads": 3, "rotary_embedding_dim": 4})
    tables = [net.random(16, options.get("rotary_embedding_dim", 8) // 2) for _ in range(2)]
    ids = integers(net, *net.pick([1], ["n", "tokens"]), below=9, dtype=np.int64)
    return [net.RotaryEmbedding(x, ids, *tables, interleaved=switch(net), **options, **MS)]


@recipe(20)
def test_norms(net):
    x = net.input("n", "tokens", 12)
    skip = net.input(*net.pick(["n", "tokens"], [1, "tokens"], ["tokens"]), 12)
    gamma, beta, bias = net.random(12), *[maybe(net, lambda: net.random(12)) for _ in range(2)]
    epsilon = {"epsilon": net.pick(None, 0.1)}
    return [
        *net.SkipLayerNormalization(x, skip, gamma, beta, bias, outputs=4, **epsilon, **MS),
        *net.SkipSimplifiedLayerNormalization(x, skip, gamma, bias, outputs=4, **epsilon, **MS),
        *net.SimplifiedLayerNormalization(x, gamma, outputs=2, **epsilon),
    ]


@recipe(20)
def test_embeddings(net):
    def right_padded(shape, _):
        return np.arange(shape[1]) <= net.rng.integers(shape[1], size=[shape[0], 1])

    segments = maybe(net, lambda: integers(net, "n", "tokens", below=2))
    tables = [net.random(9, 12), net.random(7, 12), net.random(2, 12) if segments else ""]
    inputs = [integers(net, "n", "tokens", below=9), segments, *tables, *net.random(2, 12)]
    inputs.append(maybe(net, lambda: net.input("n", "tokens", dtype=np.int32, make=right_padded)))
    inputs.append(maybe(net, lambda: integers(net, net.pick(1, "n"), "tokens", below=7)))
    return net.EmbedLayerNormalization(*inputs, epsilon=net.pick(None, 0.1), outputs=3, **MS)


@recipe(4)
def test_activations(net):
    x, bias = net.Mul(net.input("n", "tokens", 6), 8.0), net.random(6)
    return [
        net.Gelu(x, **MS),
        net.BiasGelu(x, bias, **MS),
        net.FastGelu(x, maybe(net, lambda: bias), **MS),
        net.QuickGelu(x, alpha=net.pick(None, 1.0), **MS),
    ]


@recipe(40)
def test_fused_matmul(net):
    options = {name: net.pick(0, 1) for name in ["transA", "transB", "transBatchA", "transBatchB"]}

    def factor(side, matrix):
        first, second = matrix[::-1] if options[f"trans{side}"] else matrix
        batch = [first, "n", 2] if options[f"transBatch{side}"] else ["n", 2, first]
        return net.input(*batch, second)

    factors = factor("A", ["rows", "depth"]), factor("B", ["depth", 3])
    return [net.FusedMatMul(*factors, alpha=net.pick(None, 0.3), **options, **MS)]


@recipe(30, [3, 6])
def test_fused_activations(net):
    name, parameters = net.pick(
        *[(name, []) for name in ["Relu", "Sigmoid", "Tanh", "HardSwish"]],
        ("LeakyRelu", [0.2]),
        ("HardSigmoid", [3.0, 0.4]),
        ("Clip", [-0.1, 0.2]),
    )
    inputs = [net.input("n", 3, "h", "w"), net.random(4, 3, 3, 3), net.random(4)]
    inputs.append(maybe(net, lambda: net.input("n", 4, "h", "w")))
    options = {"activation": name, "activation_params": parameters or None, "pads": [1] * 4}
    outputs = [net.FusedConv(*inputs, **options, **MS)]
    if name not in ("Clip", "HardSwish"):
        options = dict(zip(["activation_alpha", "activation_beta"], parameters, strict=False))
        inputs = [net.input("n", 5), net.random(4, 5), net.random(4)]
        outputs.append(net.FusedGemm(*inputs, transB=1, activation=name, **options, **MS))
    return outputs


@recipe(2)
def test_activations_that_only_gemm_fuses(net):
    inputs = [net.input("n", 5), 4 * net.random(4, 5), net.random(4)]
    parameters = {
        "Celu": ["alpha"],
        "Elu": ["alpha"],
        "ParametricSoftplus": ["alpha", "beta"],
        "ScaledTanh": ["alpha", "beta"],
        "Selu": ["alpha", "gamma"],
        "Softplus": [],
        "Softsign": [],
        "ThresholdedRelu": ["alpha"],
    }

    def fused(name):
        options = {f"activation_{key}": net.rng.uniform(0.1, 0.6) for key in parameters[name]}
        return net.FusedGemm(*inputs, transB=1, activation=name, **options, **MS)

    return [fused(name) for name in parameters]


def random_bytes(net, *shape):
    return net.rng.integers(256, size=shape, dtype=np.uint8)


@recipe(60)
def test_low_bit_products(net):
    bits, block_size = net.pick(2, 4, 8), net.pick(16, 32, 128)
    depth, columns = net.pick(16, 45, 160, 1100), net.pick(1, 7, 40)
    blocks = -(-depth // block_size)
    zeros = ["", random_bytes(net, columns, -(-blocks * bits // 8))]
    if bits == 4:
        zeros.append(net.random(columns, blocks) * 4 + 8)
    inputs = [
        net.input(*net.pick(["n"], ["n", "tokens"]), depth),
        random_bytes(net, columns, blocks, block_size * bits // 8),
        net.random(columns, blocks),
        net.pick(*zeros),
        "",
        maybe(net, lambda: net.random(columns)),
    ]
    return [net.MatMulNBits(*inputs, K=depth, N=columns, bits=bits, block_size=block_size, **MS)]


@recipe(20)
def test_low_bit_look_ups(net):
    bits, blocks = net.pick(2, 4, 8), net.pick(1, 3, 4)
    ids = net.Sub(integers(net, "n", "tokens", below=14, dtype=np.int64), 7)
    data, scales = random_bytes(net, 6, blocks * 2 * bits), net.random(6, blocks)
    zeros = maybe(net, lambda: random_bytes(net, 6, -(-blocks * bits // 8)))
    return [net.GatherBlockQuantized(data, ids, scales, zeros, bits=bits, block_size=16, **MS)]


@recipe(24)
def test_products_with_bitsandbytes_tables(net):
    depth, columns, block = net.pick(16, 64, 70, 256), net.pick(1, 9, 40), net.pick(16, 32, 64)
    pairs = net.rng.integers(256, size=-(-depth * columns // 2)).astype(np.uint8)
    scales = net.random(-(-depth * columns // block)) + 1
    sizes = {"K": depth, "N": columns, "block_size": block, "quant_type": net.pick(0, 1)}
    return [net.MatMulBnb4(net.input("n", "t", depth), pairs, scales, **sizes, **MS)]
