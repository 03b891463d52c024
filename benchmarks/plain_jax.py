"""The four workloads of the suite `jax`, in JAX and optax alone.

A `Style` says how far their author went: all use every core, and none checks a fit for failure.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax, random
from jax.sharding import Mesh, PartitionSpec

from benchmarks import four_workloads as shared

Array, Run = jax.Array, Callable[[], Any]


class Style(NamedTuple):
    """How many seeds are vmapped at once, the compiler's options, and whether to derive by hand."""

    together: int = 32
    options: dict[str, Any] | None = None
    by_hand: bool = False

    def over_seeds(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """From `function(lane, *settings)` to the same of many lanes."""

        def own_share(lanes: Any, settings: tuple[Any, ...]) -> Any:
            size = min(self.together, len(jax.tree.leaves(lanes)[0]))
            return lax.map(lambda lane: function(lane, *settings), lanes, batch_size=size)

        mesh, split = Mesh(np.array(jax.local_devices()), "cores"), PartitionSpec("cores")
        specs = {"in_specs": (split, PartitionSpec()), "out_specs": split}
        program = jax.shard_map(own_share, mesh=mesh, check_vma=False, **specs)
        compiled = jax.jit(program, compiler_options=self.options)
        return lambda lanes, *settings: compiled(lanes, settings)

    def trials(self, trial: Callable[[Array], Array], seeds: int) -> Run:
        run = self.over_seeds(trial)
        return lambda: run(random.split(random.key(0), seeds))


def adam(gradient: Callable[[Any, Any], Any], start: Any, rate: Any, feed: Any) -> Any:
    """A step for each entry of `feed`, which `gradient` is given after the parameters."""
    optimizer = optax.adam(rate)

    def step(carry: Any, item: Any) -> tuple[Any, None]:
        params, state = carry
        change, state = optimizer.update(gradient(params, item), state)
        return (optax.apply_updates(params, change), state), None

    (params, _), _ = lax.scan(step, (start, optimizer.init(start)), feed)
    return params


def _cosine(rate: Any, steps: int) -> Callable[[Array], Array]:
    return lambda step: rate * jnp.cos(jnp.pi / 2 * step / steps) ** 2


def _small_inverse(matrix: Array) -> Array:
    size = len(matrix)
    both = jnp.hstack([matrix, jnp.eye(size)])
    for place in range(size):
        row = both[place] / both[place, place]
        both = jnp.where(jnp.arange(size)[:, None] == place, row, both - both[:, place, None] * row)
    return both[:, size:]


def factor(style: Style, seeds: int, d: int, r: int, m: int, n: int, steps: tuple[int, int]) -> Run:
    # The noise is spherical, so the factors may as well lie along the first axes.
    deviations = np.sqrt(1 + shared.SIGNAL**2 * (np.arange(d) < r), dtype=np.float32)
    best = np.float32(shared.SIGNAL / (1 + shared.SIGNAL**2) / r**0.5) * (np.arange(d) < r)

    def discrepancy(loadings: Array, second: Array) -> Array:
        core = jnp.eye(r) + loadings @ loadings.T
        explained = jnp.vdot(jnp.linalg.inv(core), loadings @ second @ loadings.T)
        return (jnp.linalg.slogdet(core).logabsdet - explained) / 2

    def by_hand(loadings: Array, second: Array) -> Array:
        inverse = _small_inverse(jnp.eye(r) + loadings @ loadings.T)
        left, right = inverse @ loadings, inverse @ (loadings @ second)
        return left + (right @ loadings.T) @ left - right

    slope = by_hand if style.by_hand else jax.grad(discrepancy)

    def trial(key: Array) -> Array:
        upper_key, diagonal_key, start_key, row_key = random.split(key, 4)
        squares = 2 * random.gamma(diagonal_key, (m - jnp.arange(d)) / 2)
        bartlett = jnp.triu(random.normal(upper_key, (d, d)), 1) + jnp.diag(squares**0.5)
        second = (root := bartlett * deviations / m**0.5).T @ root
        start = random.normal(start_key, (r, d)) / 4
        found = adam(lambda at, _: slope(at, second), start, shared.ADAM_RATE, np.arange(steps[0]))
        posterior = jnp.linalg.solve(jnp.eye(r) + found @ found.T, found)

        x, z, error = jnp.split(random.normal(row_key, (n, d + r + 1)), [d, d + r], axis=1)
        features = x.at[:, :r].add(shared.SIGNAL * z) @ posterior.T
        y = jnp.sum(z, axis=1) / r**0.5 + shared.LABEL_NOISE * error[:, 0]

        def truncated(coef: Array, _: Array) -> Array:
            return jnp.mean(jnp.minimum((features @ coef - y) ** 2, shared.LEVEL))

        coef = adam(jax.grad(truncated), jnp.zeros(r), shared.ADAM_RATE, np.arange(steps[1]))
        return jnp.sum((deviations * (coef @ posterior - best)) ** 2)

    return style.trials(trial, seeds)


def own(style: Style, seeds: int, d: int, k: int, m: int, steps: int) -> Run:
    x = shared.binary_rows(m, d, k)

    def loss(logits: Array, _: object = None) -> Array:
        return -jnp.mean(jax.vmap(functools.partial(shared.bernoulli_mixture, logits))(x))

    def trial(key: Array) -> Array:
        start = random.normal(key, (k, d))
        return loss(adam(jax.grad(loss), start, shared.ADAM_RATE, np.arange(steps)))

    return style.trials(trial, seeds)


def vae(style: Style, seeds: int, d: int, m: int, steps: int) -> Run:
    x, hidden, latent = jnp.asarray(shared.curved_rows(m, d)), shared.HIDDEN, shared.LATENT
    shapes = (d, hidden), (hidden, 2 * latent), (latent, hidden), (hidden, d)

    def negative_elbo(params: Any, batch: tuple[Array, Array]) -> Array:
        (w, b, log_noise), rows, noise = params, x[batch[0]], batch[1]
        moments = jnp.tanh(rows @ w[0] + b[0]) @ w[1] + b[1]
        mean, log_variance = moments[:, :latent], moments[:, latent:]
        z = mean + noise * jnp.exp(log_variance / 2)
        squares = jnp.mean((jnp.tanh(z @ w[2] + b[2]) @ w[3] + b[3] - rows) ** 2, axis=0)
        kl = jnp.sum(jnp.expm1(log_variance) - log_variance + mean**2) / len(rows)
        return (kl + squares @ jnp.exp(-log_noise) + log_noise.sum() + d * math.log(math.tau)) / 2

    def trial(key: Array) -> Array:
        start_key, row_key, noise_key, test_key = random.split(key, 4)
        biases = [jnp.zeros(width) for _, width in shapes]
        start = shared.matrices(start_key, *shapes), biases, jnp.zeros(d)
        size = steps, shared.VAE_BATCH
        feed = random.randint(row_key, size, 0, m), random.normal(noise_key, (*size, latent))
        params = adam(jax.grad(negative_elbo), start, _cosine(shared.VAE_RATE, steps), feed)
        return negative_elbo(params, (jnp.arange(m), random.normal(test_key, (m, latent))))

    return style.trials(trial, seeds)


def study(
    style: Style, seeds: int, d: int, ms: list[int], ns: list[int], steps: tuple[int, int]
) -> Run:
    """Two programs in all: the sizes and the rate are traced."""

    @style.over_seeds
    def pretrain(key: Array, m: Array, rate: Array) -> list[Array]:
        data_key, start_key, row_key, mask_key = random.split(key, 4)
        x, _ = shared.draw_waves(data_key, max(ms), d)

        def loss(weights: list[Array], batch: tuple[Array, Array]) -> Array:
            return jnp.mean(shared.masked_error(weights, x[batch[0]], batch[1]))

        numbers = random.randint(row_key, (steps[0], shared.STUDY_BATCH), 0, m)
        feed, start = (numbers, random.split(mask_key, steps[0])), shared.autoencoder(start_key, d)
        return adam(jax.grad(loss), start, _cosine(rate, steps[0]), feed)[:2]

    @style.over_seeds
    def probe_and_tune(lane: tuple[Array, list[Array]], n: Array) -> Array:
        data_key, test_key, row_key = random.split(random.fold_in(lane[0], 4), 3)
        x, y = shared.draw_waves(data_key, max(ns), d)

        def error(fit: tuple[list[Array], Array], x: Array, y: Array) -> Array:
            return jnp.mean((shared.encode(fit[0], x) @ fit[1] - y) ** 2)

        z = jnp.where(jnp.arange(len(x))[:, None] < n, shared.encode(lane[1], x), 0)
        probe = lane[1], jnp.linalg.solve(z.T @ z + n * shared.RIDGE * jnp.eye(shared.CODE), y @ z)
        feed = random.randint(row_key, (steps[1], shared.TUNING_BATCH), 0, n)
        slope = jax.grad(lambda fit, numbers: error(fit, x[numbers], y[numbers]))
        tuned = adam(slope, probe, _cosine(shared.TUNING_RATE, steps[1]), feed)
        test = shared.draw_waves(test_key, shared.TEST_ROWS, d)
        return jnp.stack([error(probe, *test), error(tuned, *test)])

    def run() -> list[Array]:
        keys = random.split(random.key(0), seeds)
        encoders = (pretrain(keys, *point) for point in itertools.product(ms, shared.STUDY_RATES))
        return [probe_and_tune((keys, encoder), n) for encoder in encoders for n in ns]

    return run
