import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxrecon.errors import InputError
from jaxrecon.nn import attention
from jaxrecon.nn.encoders import ResNet, Upsample
from jaxrecon.nn.pretrained import resnet_variables
from jaxrecon.nn.vgg import load_vgg, perceptual_distance
from tests.tiny import write_random_vgg


def test_resnet18_has_torchvisions_number_of_parameters():
    shapes = jax.eval_shape(lambda: ResNet().init(jax.random.key(0), np.zeros((1, 64, 64, 3), np.float32), False))
    classifier = 512 * 1000 + 1000
    assert sum(x.size for x in jax.tree.leaves(shapes["params"])) + classifier == 11_689_512


def test_upsample_is_a_transposed_convolution():
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype(np.float32)
    found, variables = Upsample(6).init_with_output(jax.random.key(0), x)
    kernel = variables["params"]["DenseGeneral_0"]["kernel"].transpose(1, 2, 0, 3)[::-1, ::-1]
    np.testing.assert_allclose(found, jax.lax.conv_transpose(x, kernel, (2, 2), "VALID"), atol=1e-5)


@pytest.mark.parametrize("most_scores", [2**26, 100])
def test_attention_is_the_softmax_formula_in_one_piece_or_several(monkeypatch, most_scores):
    monkeypatch.setattr(attention, "_MOST_SCORES", most_scores)
    query, key, value = np.random.default_rng(0).normal(size=(3, 5, 4, 3, 8)).astype(np.float32)
    scores = np.exp(np.einsum("bqhc,bkhc->bhqk", query, key) / np.sqrt(8))
    expected = np.einsum("bhqk,bkhc->bqhc", scores / scores.sum(-1, keepdims=True), value)
    np.testing.assert_allclose(attention.attend(query, key, value), expected, atol=1e-5)


def test_position_code_has_the_row_then_the_column():
    code = attention.position_code(64, 64, 128)[9, 40]
    row, column = 2 * np.pi * 10 / 64, 2 * np.pi * 41 / 64
    expected = [np.sin(row), np.cos(row), np.cos(row / 10000 ** (4 / 64)), np.sin(column)]
    np.testing.assert_allclose(code[[0, 1, 5, 64]], expected, atol=1e-5)


def test_dropout_depends_only_on_an_examples_own_key():
    decoder, keys = attention.QueryDecoder(3, 2, 0.3), jax.random.split(jax.random.key(1), 3)
    features = np.ones((3, 2, 2, 8), np.float32).cumsum(-1)
    variables, apply = jax.jit(decoder.init)(jax.random.key(0), features, None), jax.jit(decoder.apply)
    together = apply(variables, features, keys)
    np.testing.assert_allclose(together[2:], apply(variables, features[2:], keys[2:]), atol=1e-5)
    assert np.abs(together[0] - together[1]).max() > 0.1


@pytest.mark.slow
def test_perceptual_loss_matches_the_authors_with_weights_fetched_by_name(peer):
    case, weights = peer("perceptual"), load_vgg()
    loss, pull = jax.vjp(lambda first: perceptual_distance(weights, first, case["second"]), case["first"])
    np.testing.assert_allclose(loss, case["loss"], rtol=1e-4)
    expected = case["grad_first"]
    np.testing.assert_allclose(pull(np.ones(2, np.float32))[0], expected, atol=1e-3 * np.abs(expected).max())


def test_vgg_weights_load_from_a_folder_and_other_files_are_refused(tmp_path):
    stored = write_random_vgg(tmp_path)
    assert load_vgg(str(tmp_path))["features.14.weight"][0, 1, 2, 3] == stored["features.14.weight"][3, 2, 0, 1]
    safetensors.numpy.save_file({"other": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="Cannot read VGG16"):
        load_vgg(str(tmp_path))
    with pytest.raises(InputError, match="not a folder"):
        load_vgg(str(tmp_path / "missing"))


@pytest.mark.slow
def test_a_pretrained_resnet_matches_torchvision(peer):
    case, blocks = peer("resnet34"), (3, 4, 6, 3)
    encoding = ResNet(blocks=blocks).apply(resnet_variables("timm/resnet34.tv_in1k", blocks, ""), case["input"], False)
    np.testing.assert_allclose(encoding.vector, case["pooled_layer4"], atol=1e-4)
    np.testing.assert_allclose(encoding.map.mean((1, 2)), case["pooled_layer2"], atol=1e-4)
