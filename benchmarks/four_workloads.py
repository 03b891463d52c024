"""What both sides of the suite `jax` share: the sizes, the data and the user's own formulas."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Array = jax.Array

SIZES: dict[str, dict[str, Any]] = {
    "factor": {"seeds": 1024, "d": 50, "r": 3, "m": 2000, "n": 50, "steps": (300, 200)},
    "own": {"seeds": 64, "d": 30, "k": 4, "m": 1000, "steps": 300},
    "vae": {"seeds": 32, "d": 30, "m": 2048, "steps": 1024},
    "study": {
        "seeds": 8,
        "d": 16,
        "ms": (200, 600, 2000),
        "ns": (20, 50, 100),
        "steps": (500, 100),
    },
}
QUICK: dict[str, dict[str, Any]] = {
    "factor": {"seeds": 512, "d": 8, "r": 1, "steps": (100, 200)},
    "own": {"seeds": 4, "d": 4, "m": 40, "steps": 20},
    "vae": {"seeds": 4, "d": 4, "m": 128, "steps": 20},
    "study": {"seeds": 32, "ms": (64,), "ns": (20,), "steps": (30, 5)},
}
ADAM_RATE, SIGNAL, LABEL_NOISE, LEVEL = 0.05, 2.0, 0.5, 4.0
HIDDEN, LATENT, VAE_BATCH, VAE_RATE = 64, 2, 128, 1e-2
CODE, MASKED, RIDGE, TEST_ROWS = 4, 0.3, 1e-3, 500
STUDY_RATES, STUDY_BATCH, TUNING_RATE, TUNING_BATCH = (3e-3, 1e-2), 64, 1e-3, 16


def binary_rows(m: int, d: int, k: int) -> np.ndarray:
    rng = np.random.default_rng(1)
    return rng.binomial(1, rng.uniform(size=(k, d))[np.arange(m) % k]).astype(np.float32)


def bernoulli_mixture(logits: Array, row: Array) -> Array:
    """One row's log-likelihood under equal weights, less a constant."""
    return jax.nn.logsumexp(logits @ row + jnp.sum(jax.nn.log_sigmoid(-logits), axis=1))


def curved_rows(m: int, d: int) -> np.ndarray:
    rng = np.random.default_rng(1)
    x = np.cos(rng.normal(size=(m, LATENT)) @ rng.normal(size=(LATENT, d)) + np.arange(d))
    x += rng.normal(0, 0.7, (m, d))
    return ((x - x.mean(axis=0)) / x.std(axis=0)).astype(np.float32)


def draw_waves(key: Array, count: int, d: int) -> tuple[Array, Array]:
    """Rows that are waves in two factors, and the first factor as their label."""
    frequencies = np.random.default_rng(1).standard_normal((2, d), np.float32)
    z, noise = jnp.split(jax.random.normal(key, (count, 2 + d)), [2], axis=1)
    return jnp.sin(z @ frequencies) + 0.3 * noise, z[:, 0]


def matrices(key: Array, *shapes: tuple[int, int]) -> list[Array]:
    keys = jax.random.split(key, len(shapes))
    return [jax.random.normal(k, s) * s[0] ** -0.5 for k, s in zip(keys, shapes, strict=True)]


def autoencoder(key: Array, d: int) -> list[Array]:
    return matrices(key, (d, HIDDEN), (HIDDEN, CODE), (CODE, HIDDEN), (HIDDEN, d))


def encode(weights: list[Array], x: Array) -> Array:
    return jnp.tanh(x @ weights[0]) @ weights[1]


def masked_error(weights: list[Array], x: Array, key: Array) -> Array:
    """Each row's squared error on the cells that were hidden from the encoder."""
    hidden = jax.random.uniform(key, x.shape) < MASKED
    restored = encode(weights[2:], encode(weights, jnp.where(hidden, 0, x)))
    return jnp.sum(jnp.where(hidden, restored - x, 0) ** 2, axis=-1)
