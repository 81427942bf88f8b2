"""The operators of `ai.onnx.ml`, with seeded attributes, against ONNX Runtime."""

import numpy as np

from nets import recipe

ML = {"domain": "ai.onnx.ml"}
MODES = [f"BRANCH_{it}" for it in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
FEATURES = 5
ROWS = (1, 7, 33, 130)


def floats(net, *shape):
    return net.random(*shape).ravel().tolist()


def table(net, dtype=np.float32, gaps=0.0):
    """Rows of quarters, so that they often equal a threshold."""

    def make(shape, _):
        values = net.rng.integers(-4, 5, shape) / (4 if np.dtype(dtype).kind == "f" else 1)
        return np.where(net.rng.random(shape) < gaps, np.nan, values) if gaps else values

    return net.input("rows", FEATURES, dtype=dtype, make=make)


def labels(net, count, numbers="classlabels_ints"):
    if net.pick(True, False):
        return {"classlabels_strings": [f"class {it}" for it in range(count)]}
    return {numbers: list(range(count)) if count == 2 else [3 * it - 1 for it in range(count)]}


def forest(net, prefix, scored, weight):
    """`scored()` gives a leaf's targets."""
    nodes, scores = [], []
    modes, depth = net.pick(MODES[:1], MODES[1:2], MODES), net.pick(1, 3, 9)
    for tree in range(net.pick(1, 3, 20)):
        depths, at = [0], 0
        while at < len(depths):
            if at and (depths[at] == depth or net.rng.random() < 0.3):
                nodes.append((tree, at, "LEAF", 0, 0.0, 0, 0, 0))
                scores += [(tree, at, target, float(weight())) for target in scored()]
            else:
                test = (net.pick(*modes), net.pick(*range(FEATURES)), net.pick(-0.5, 0.0, 0.25))
                nodes.append((tree, at, *test, len(depths), len(depths) + 1, net.pick(0, 1)))
                depths += [depths[at] + 1] * 2
            at += 1
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{it}" for it in (*names.split(), "missing_value_tracks_true")]
    names += [f"{prefix}_{it}" for it in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*scores, strict=True)]
    return {name: list(column) for name, column in zip(names, columns, strict=True)}


@recipe(40, ROWS)
def test_tree_regressors(net):
    targets = net.pick(1, 1, 2, 5)
    # ONNX Runtime leaves the base value out for a target that no leaf has scored.
    base, scored = net.pick(
        (floats(net, targets), lambda: range(targets)), (None, lambda: [net.pick(*range(targets))])
    )
    if targets == 1:
        scored = net.pick(scored, lambda: [0, 0, 0])
    return [
        net.TreeEnsembleRegressor(
            table(net, net.pick(np.float32, np.float64), gaps=0.1),
            n_targets=targets,
            aggregate_function=net.pick("SUM", "AVERAGE", "MIN", "MAX"),
            post_transform=net.pick("NONE", "NONE", "LOGISTIC", "SOFTMAX"),
            base_values=base,
            **forest(net, "target", scored, net.random),
            **ML,
        )
    ]


@recipe(30, ROWS)
def test_tree_classifiers_with_a_score_for_each_class(net):
    classes = net.pick(3, 10)
    return net.TreeEnsembleClassifier(
        table(net, net.pick(np.float32, np.int64)),
        post_transform=net.pick("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"),
        base_values=net.pick(None, floats(net, classes)),
        **labels(net, classes, "classlabels_int64s"),
        **forest(net, "class", lambda: range(classes), net.random),
        **ML,
        outputs=2,
    )


@recipe(60, ROWS)
def test_tree_classifiers_with_one_score_for_two_classes(net):
    weight = net.pick(net.random, lambda: abs(net.random()))
    return net.TreeEnsembleClassifier(
        table(net, gaps=0.1),
        post_transform=net.pick("NONE", "LOGISTIC", "SOFTMAX"),
        base_values=net.pick(None, floats(net, 1)),
        **labels(net, 2, "classlabels_int64s"),
        **forest(net, "class", lambda: [0], weight),
        **ML,
        outputs=2,
    )


@recipe(30)
def test_linear_models(net):
    x, classes, targets = table(net), net.pick(2, 4), net.pick(1, 3)
    rows = net.pick(1, 2) if classes == 2 else classes
    transform = net.pick("NONE", "LOGISTIC", "SOFTMAX")
    classified = net.LinearClassifier(
        x,
        coefficients=floats(net, rows, FEATURES),
        intercepts=floats(net, rows),
        post_transform=transform,
        **labels(net, classes),
        **ML,
        outputs=2,
    )
    weights = {"coefficients": floats(net, targets, FEATURES), "intercepts": floats(net, targets)}
    return [*classified, net.LinearRegressor(x, targets=targets, **weights, **ML)]


@recipe(40, peak_tol=1e-3)
def test_support_vector_machines(net):
    x, classes = table(net), net.pick(2, 3, 4)
    counts, pairs = net.picks(classes, 1, 2, 5), classes * (classes - 1) // 2
    shared = {
        "kernel_type": net.pick("LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [0.5, 0.25, 3.0],
        "support_vectors": floats(net, sum(counts), FEATURES),
        **ML,
    }
    chances = net.pick({}, {"prob_a": floats(net, pairs), "prob_b": floats(net, pairs)})
    classified = net.SVMClassifier(
        x,
        vectors_per_class=counts,
        post_transform=net.pick("NONE", "LOGISTIC", "SOFTMAX"),
        coefficients=floats(net, classes - 1, sum(counts)),
        rho=floats(net, pairs),
        **labels(net, classes),
        **chances,
        **shared,
        outputs=2,
    )
    regressed = net.SVMRegressor(
        x,
        n_supports=sum(counts),
        coefficients=floats(net, sum(counts)),
        rho=floats(net, 1),
        one_class=net.pick(0, 1),
        **shared,
    )
    return [*classified, regressed]


@recipe(2)
def test_an_infinite_feature_is_far_from_every_support_vector(net):
    x = net.input("n", 2, make=lambda shape, _: net.rng.choice([1, np.inf, -np.inf], shape))
    vectors = {"n_supports": 3, "support_vectors": floats(net, 6), "coefficients": floats(net, 3)}
    kernel = {"kernel_type": "RBF", "kernel_params": [0.5, 0.0, 0.0]}
    return [net.SVMRegressor(x, rho=[0.25], **vectors, **kernel, **ML)]


@recipe(12)
def test_features(net):
    x, whole = table(net, gaps=0.2), table(net, np.int64)
    count = net.pick(1, FEATURES)
    x = net.Imputer(x, imputed_value_floats=floats(net, count), replaced_value_float=np.nan, **ML)
    return [
        net.Scaler(x, offset=floats(net, count), scale=floats(net, count), **ML),
        net.Normalizer(x, norm=net.pick("MAX", "L1", "L2"), **ML),
        net.Binarizer(x, threshold=0.25, **ML),
        net.ArrayFeatureExtractor(x, net.given([4, 0], [1, 1]), **ML),
        net.FeatureVectorizer(x, x, inputdimensions=net.picks(2, 3, FEATURES, 7), **ML),
        net.Imputer(whole, imputed_value_int64s=[9], replaced_value_int64=0, **ML),
        net.OneHotEncoder(whole, cats_int64s=[3, -1, 0], **ML),
    ]


@recipe(4)
def test_labels(net):
    whole, words = table(net, np.int64), ["ant", "bée", ""]
    named = net.LabelEncoder(whole, keys_int64s=[0, -2, 3], values_strings=words, **ML)
    return [
        named,
        net.LabelEncoder(named, keys_strings=words[:2], values_floats=[0.5, 2.0], **ML),
        net.CategoryMapper(named, cats_strings=words, cats_int64s=[7, 8, 9], **ML),
        net.CategoryMapper(whole, cats_strings=words, cats_int64s=[1, 2, 0], **ML),
        net.OneHotEncoder(named, cats_strings=words, **ML),
    ]
