"""The second paper's claims: risk against the gap, the pairs and the labels."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxpretrain.losses import cmd
from jaxpretrain.problems import DistillationProblem
from jaxpretrain.sweeps.reproduction.claims import Claim, Curve, rate, seed_count, sweep_risks

PROBLEM = DistillationProblem(dim=12, rank=3, gap=0.0)


def distill(effort: float) -> Iterator[Claim]:
    def curve(along: str, sizes: list[float], label: str) -> Curve:
        grid = {"m": 4000, "n": 4000, along: sizes}
        risks = sweep_risks(PROBLEM, "pretrained", seed_count(60, effort), along, **grid)
        return Curve(np.array(sizes), risks, label, "excess risk")

    name = "distill-theorem-4.3"
    note = "The bound is linear in the gap, so the risk must vanish at least that fast."
    yield rate(f"{name}-gap", curve("gap", [0.2, 0.4, 0.8], "the gap"), "at least", 1.0, note)
    note = "With the count of independent rows. As stated, the exponent is -1."
    yield rate(f"{name}-rate-in-m", curve("m", [64, 256, 1024], "m"), "at most", -0.5, note)
    yield rate(f"{name}-rate-in-n", curve("n", [12, 48, 192], "n"), "at most", -0.5)
    yield from concentration(effort)


def concentration(effort: float) -> Iterator[Claim]:
    """Theorem 4.2, under each reading of its loss."""
    spread = _spread_of_the_loss(PROBLEM, seed_count(400, effort))
    name = "distill-theorem-4.2"
    over_pairs = spread._replace(
        values=spread.values / spread.sizes, y_label="the spread of sum / m^2"
    )
    note = "Equation 55 divides the sum over pairs by m^2, so the loss itself falls as log(m) / m."
    yield rate(f"{name}-as-stated", over_pairs, "at most", -1.0, note)
    note = "Our reading: the sum over m, the loss that is trained. Its m^2 terms share m rows."
    yield rate(f"{name}-loss-per-row", spread, "at most", -1.0, note)
    yield rate(f"{name}-independent-rows", spread, "at most", -0.5, "The same loss, by m rows.")


def _spread_of_the_loss(problem: DistillationProblem, seeds: int) -> Curve:
    """How far the empirical loss of a fixed student strays from its mean."""
    sizes, truth = np.array([32, 128, 512]), problem.truth(jax.random.key(0))

    def losses(key: jax.Array) -> jax.Array:
        x, teacher, _ = problem.unlabeled(key, truth, sizes[-1])
        student = problem.model.transform(truth.model, x)
        return jax.numpy.stack([cmd(teacher[:m], student[:m], problem.temperature) for m in sizes])

    values = np.asarray(jax.lax.map(losses, jax.random.split(jax.random.key(1), seeds)))
    return Curve(sizes, np.abs(values - values.mean(axis=0)), "m", "the spread of sum / m")
