"""Operators on strings, vocabularies and trees, where the ONNX node tests leave gaps."""

from statistics import NormalDist

import numpy as np
import pytest
from onnx import helper, numpy_helper

from support import (
    assert_same,
    check,
    compare,
    ints,
    make_model,
    node,
    noise,
    open_session,
    run,
    texts,
)


def run_node(operator, x, outputs="y", **attributes):
    model = make_model([node(operator, "x", outputs, **attributes)], {"x": x})
    return run(model, {"x": x}, "cpu")


def test_strings_pass_through_kernels_in_run_after_run(device):
    nodes = [
        node("Gather", "words places", "picked"),
        node("Where", "keep picked x", "mixed"),
        node("StringConcat", "mixed mark", "y"),
    ]
    feeds = {"places": ints(2, 0), "keep": np.array([True, False]), "x": texts("a", "b")}
    weights = {"words": texts("zero", "one", "two"), "mark": texts("!")}
    session = open_session(make_model(nodes, feeds, weights=weights), device)
    assert_same(session.run(None, feeds), [texts("two!", "b!")])
    feeds |= {"places": ints(1, 1), "x": texts("c", "d")}
    assert_same(session.run(None, feeds), [texts("one!", "d!")])


def test_normalizer_changes_case_beyond_ascii():
    x = texts("Été", "Понедельник", "grün", "plain")
    (y,) = run_node("StringNormalizer", x, case_change_action="UPPER", stopwords=["éTÉ"])
    assert_same(y, texts("ПОНЕДЕЛЬНИК", "GRÜN", "PLAIN"))


@pytest.mark.parametrize("delimiter", ["", "--"])
@pytest.mark.parametrize("most", [-1, 0, 1])
def test_split_agrees_with_python(delimiter, most):
    x = texts("  a b\tc ", "--a---b--", "é")
    pieces, counts = run_node("StringSplit", x, "y n", delimiter=delimiter, maxsplit=most)
    expected = [text.split(delimiter or None, most) for text in x]
    assert [list(row[:count]) for row, count in zip(pieces, counts, strict=True)] == expected


def test_a_pattern_matches_whole_strings_by_characters():
    (y,) = run_node("RegexFullMatch", texts("a", "aé", "aéé", "a\n", ""), pattern="a|a.")
    assert y.tolist() == [True, True, False, False, False]


def test_a_malformed_pattern_is_refused():
    with pytest.raises(Exception, match=r"the pattern is malformed \(missing closing parenthesis"):
        run_node("RegexFullMatch", texts("a"), pattern="(a")


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tfidf_weighs_ngrams_of_strings(mode):
    """Weight i is that of n-gram i in the pool. ONNX Runtime 1.24 takes it for column i."""
    ngrams = {
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 1,
        "pool_strings": list("ab" + "abba" + "aba"),
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [4, 3, 2, 1, 0],
    }
    x, weights = texts(list("ababca"), list("acbcac")), np.float32([0.5, 2, 3, 4, 5])
    (counts,) = check([node("TfIdfVectorizer", "x", "y", mode="TF", **ngrams)], {"x": x}, "cpu")
    expected = {"TF": counts, "IDF": (counts > 0) * weights[::-1], "TFIDF": counts * weights[::-1]}
    actual = run_node("TfIdfVectorizer", x, mode=mode, weights=weights, **ngrams)
    assert_same(actual, [expected[mode]])


def test_label_encoder_finds_nan_and_zero():
    mapping = {"keys_floats": [np.nan, 0.0, 2.5], "values_strings": ["nan", "zero", "some"]}
    x = np.array([2.5, -0.0, -np.nan, 1], np.float32)
    (y,) = run_node("LabelEncoder", x, domain="ai.onnx.ml", **mapping)
    assert_same(y, texts("some", "zero", "nan", "_Unused"))


def forest(**changes):
    attributes = {
        "n_targets": 3,
        "tree_roots": [0, 2],
        "nodes_featureids": [0, 1, 1],
        "nodes_modes": numpy_helper.from_array(np.array([0, 3, 1], np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.array([0, 0.5, -0.5], np.float32)),
        "nodes_truenodeids": [1, 0, 3],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [2, 1, 4],
        "nodes_falseleafs": [1, 1, 1],
        "leaf_targetids": [0, 1, 2, 0, 1],
        "leaf_weights": numpy_helper.from_array(np.array([0.1, 0.2, 0.3, 0.4, 0.6], np.float32)),
    }
    ensemble = node("TreeEnsemble", "x", "y", domain="ai.onnx.ml", **attributes | changes)
    model = make_model([ensemble], {"x": noise(1, 2)})
    del model.opset_import[1:]
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 5))
    return model


@pytest.mark.parametrize("aggregate", range(4))
def test_tree_ensemble_aggregates(aggregate):
    compare(forest(aggregate_function=aggregate), {"x": noise(20, 2)}, "cpu")


def test_tree_ensemble_transforms():
    """ONNX Runtime 1.24 is no guide here: it has softmax and logistic the other way round."""
    feeds = {"x": noise(20, 2)}
    (scores,) = run(forest(), feeds, "cpu")
    odds = np.exp(scores)
    nonzero_odds = odds * (scores != 0)
    probit = np.vectorize(lambda p: NormalDist().inv_cdf(p) if p else -np.inf, [np.float32])
    expected = [
        odds / odds.sum(1, keepdims=True),
        odds / (1 + odds),
        nonzero_odds / nonzero_odds.sum(1, keepdims=True),
        probit(scores),
    ]
    assert_same([run(forest(post_transform=n), feeds, "cpu")[0] for n in range(1, 5)], expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 3]}, "has a cycle"),
        ({"nodes_falsenodeids": [2, 1, 5]}, "do not fit"),
        ({"nodes_featureids": [0, 1, 2]}, "an input of 2 features"),
    ],
)
def test_broken_trees_are_refused(changes, message):
    with pytest.raises(Exception, match=message):
        run(forest(**changes), {"x": -np.ones((1, 2), np.float32)}, "cpu")
