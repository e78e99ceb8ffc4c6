"""A transformer decoder whose learned queries read a feature map."""

import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from jaxrecon.nn.initialisers import TORCH_DEFAULT
from jaxrecon.nn.precision import product_dtype

_MOST_SCORES = 2**26  # Attention scores held at a time: 256 MB.


def position_code(height: int, width: int, channels: int) -> Float[np.ndarray, "height width channels"]:
    """DETR's sines and cosines (Carion et al. 2020): half the channels for the row, then half for the column."""
    half = channels // 2
    wavelengths = 10000 ** (np.arange(half) // 2 * 2 / half)

    def along(length: int) -> np.ndarray:
        angles = 2 * np.pi * np.arange(1, length + 1)[:, None] / (length + 1e-6) / wavelengths
        return np.where(np.arange(half) % 2, np.cos(angles), np.sin(angles)).astype(np.float32)

    return np.concatenate(np.broadcast_arrays(along(height)[:, None], along(width)[None]), axis=-1)


def _fused_on_this_device(queries: int, keys: int, channels: int) -> bool:
    """cuDNN's kernel, which holds no scores, needs an NVIDIA GPU from Ampere on, and only pays for long sequences."""
    device = jax.local_devices()[0]
    nvidia = device.platform == "gpu" and "cuda" in device.client.platform_version
    fits = queries % 64 == keys % 64 == channels % 8 == 0 and channels <= 128
    return fits and nvidia and float(device.compute_capability) >= 8


def attend(
    query: Float[Array, "b q heads c"], key: Float[Array, "b k heads c"], value: Float[Array, "b k heads c"]
) -> Float[Array, "b q heads c"]:
    """Scaled dot-product attention, a few examples at a time if all their scores would take much memory."""
    batch, queries, heads, channels = query.shape
    if query.dtype == jnp.bfloat16 and _fused_on_this_device(queries, key.shape[1], channels):
        return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")
    at_once = max(_MOST_SCORES // (queries * heads * key.shape[1]), 1)
    if at_once >= batch:
        return jax.nn.dot_product_attention(query, key, value)
    one = jax.checkpoint(lambda example: jax.nn.dot_product_attention(*example))
    return jax.lax.map(one, (query, key, value), batch_size=at_once)


class QueryDecoder(nn.Module):
    """One post-norm layer: attention to the map, attention among the queries, and a feed-forward network."""

    queries: int
    heads: int
    dropout: float
    widening: int = 4  # Of the feed-forward network.
    self_first: bool = False  # Whether the queries attend to each other first, as in Vaswani et al. 2017.
    encodes: bool = False  # Whether the map first goes through an encoder layer.

    @nn.compact
    def __call__(
        self, features: Float[Array, "b height width c"], keys: Key[Array, " b"] | None
    ) -> Float[Array, "b queries c"]:
        """Dropout is on when `keys` are given: one an example, so that its draws do not depend on its device."""
        batch, height, width, channels = features.shape
        dtype = product_dtype(keys is not None)
        dense = functools.partial(nn.Dense, dtype=dtype, kernel_init=TORCH_DEFAULT)
        norm = functools.partial(nn.LayerNorm, epsilon=1e-5)
        draws = itertools.count()

        def drop(x: Array, shape: tuple[int, ...] | None = None) -> Array:
            if keys is None or not self.dropout:
                return x
            draw = next(draws)
            keep = jax.vmap(
                lambda key: jax.random.bernoulli(jax.random.fold_in(key, draw), 1 - self.dropout, shape or x.shape[1:])
            )
            return jnp.where(keep(keys), x / (1 - self.dropout), 0)

        def attention(query: Array, key: Array, value: Array) -> Array:
            project = functools.partial(
                nn.DenseGeneral,
                (self.heads, channels // self.heads),
                dtype=dtype,
                kernel_init=nn.initializers.xavier_uniform(),
            )
            # Dropping a head's value drops its attention weight for all queries, and builds no mask of all scores.
            value = drop(project()(value), (value.shape[1], self.heads, 1))
            # A bias on the keys would cancel in the softmax.
            mixed = attend(project()(query), project(use_bias=False)(key), value)
            return dense(channels)(mixed.reshape(query.shape))

        def feed_forward(x: Array) -> Array:
            hidden = drop(nn.relu(dense(self.widening * channels)(x)))
            return drop(dense(channels)(hidden))

        learned = self.param("queries", nn.initializers.normal(1.0), (self.queries, channels))
        learned = jnp.broadcast_to(learned, (batch, *learned.shape))
        pixels, places = (
            features.reshape(batch, -1, channels),
            position_code(height, width, channels).reshape(-1, channels),
        )
        if self.encodes:
            pixels = norm()(pixels + drop(attention(pixels + places, pixels + places, pixels)))
            pixels = norm()(pixels + feed_forward(pixels))
        if self.self_first:
            x = norm()(learned + drop(attention(learned, learned, learned)))
            x = norm()(x + drop(attention(x + learned, pixels + places, pixels)))
        else:
            x = norm()(drop(attention(learned, pixels + places, pixels)))
            x = norm()(x + drop(attention(x + learned, x + learned, x)))
        x += feed_forward(x)
        return norm()(norm()(x))
