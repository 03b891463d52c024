"""The workloads in plain PyTorch, batched over seeds, on any of its devices."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from jaxpretrain import Pairs, TwoPhase
from jaxpretrain.sweeps.throughput.workloads import (
    BATCH,
    COMPONENTS,
    HIDDEN,
    RATE,
    WIDTH,
    FixedSteps,
    Sweep,
)


def factor_sweep(sweep: Sweep, seeds: int, device: str) -> np.ndarray:
    """Excess risks, by our algorithm: Bartlett's draw of the moments, and subspace iteration."""
    problem, m, n, _ = sweep
    d, r, signal = problem.dim, problem.rank, problem.signal
    normal = functools.partial(torch.randn, seeds, device=device)

    def orthonormal(columns: torch.Tensor) -> torch.Tensor:
        # Cholesky, since PyTorch's QR takes a batch one matrix at a time on a GPU.
        upper = torch.linalg.cholesky(columns.mT @ columns).mT
        return torch.linalg.solve_triangular(upper, columns, upper=True, left=False)

    basis, beta = orthonormal(normal(d, r)), torch.full((r, 1), r**-0.5, device=device)
    squares = torch.distributions.Chi2(m - torch.arange(d, device=device).float()).sample((seeds,))
    root = normal(d, d).triu(1) + torch.diag_embed(squares.sqrt())
    root += ((1 + signal**2) ** 0.5 - 1) * (root @ basis) @ basis.mT
    axes, covariance = normal(d, r), root.mT @ root / m
    for _ in range(8):
        axes = orthonormal(covariance @ axes)
    z, loadings = normal(n, r), signal * basis
    features, y = (z @ loadings.mT + normal(n, d)) @ axes, z @ beta + problem.noise * normal(n, 1)
    weights = axes @ torch.linalg.solve(features.mT @ features, features.mT @ y)
    error = weights - loadings @ beta / (1 + signal**2)
    return (error.square().sum((1, 2)) + (loadings.mT @ error).square().sum((1, 2))).cpu().numpy()


def optax_sweep(data: Sequence[np.ndarray], seeds: range, device: str = "cpu") -> np.ndarray:
    """Excess risks after Adam on the likelihood of second moments, and on the truncated loss."""
    true, moments, x, y = (torch.tensor(part[list(seeds)], device=device) for part in data)
    ours = FixedSteps()
    rank, level, rate, steps = ours.rank, ours.level, ours.rate, ours.steps
    first = torch.tensor(ours.start(x.shape[2]), device=device)
    identity = torch.eye(rank, device=device)

    def descend(
        loss: Callable[..., torch.Tensor], params: torch.Tensor, count: int
    ) -> torch.Tensor:
        optimizer = torch.optim.Adam([params.requires_grad_()], rate, fused=True)
        for _ in range(count):
            optimizer.zero_grad()
            loss(params).backward()
            optimizer.step()
        return params.detach()

    def discrepancy(rows: torch.Tensor) -> torch.Tensor:
        # Of B', for which the products are fastest. Woodbury's identity, less a constant.
        inner = identity + rows @ rows.mT
        explained = torch.linalg.inv(inner) * (rows @ moments @ rows.mT)
        return (inner.logdet().sum() - explained.sum()) / 2

    loadings = descend(discrepancy, first.T.repeat(len(x), 1, 1), steps[0]).mT
    encoder = loadings @ torch.linalg.inv(identity + loadings.mT @ loadings)
    z = (x @ encoder).mT.contiguous()

    def truncated(coef: torch.Tensor) -> torch.Tensor:
        return (y - (z * coef).sum(1)).square().clamp(max=level).mean(1).sum()

    coef = descend(truncated, x.new_zeros(len(x), rank, 1), steps[1])
    best = (true / (1 + true.square().sum(1, True))).sum(2, True) / rank**0.5
    error = encoder @ coef - best
    return (error.square().sum((1, 2)) + (true.mT @ error).square().sum((1, 2))).cpu().numpy()


def mixture_em(x: torch.Tensor, kind: str, steps: int) -> float:
    """The mean log-likelihood before the last step, from the first rows and unit covariances."""
    (m, d), means = x.shape, x[:COMPONENTS]
    log_weights, identity = x.new_full((COMPONENTS,), -math.log(COMPONENTS)), torch.eye(d).to(x)
    spread = identity.expand(COMPONENTS, d, d) if kind == "full" else torch.ones_like(means)
    squares = x.square()
    for _ in range(steps):
        if kind == "full":
            root = torch.linalg.cholesky(spread)
            white = torch.linalg.solve_triangular(root, identity, upper=False).mT
            distances = (x @ white - means[:, None] @ white).square().sum(2).T
            distances += 2 * root.diagonal(0, 1, 2).log().sum(1)
        else:
            constants = (means.square() / spread + spread.log()).sum(1)
            distances = torch.addmm(constants, x, (means / spread).T, alpha=-2)
            distances.addmm_(squares, spread.reciprocal().T)
        joint = log_weights - distances / 2
        likelihood, shares = joint.logsumexp(1).mean(), joint.softmax(1).T
        counts = shares.sum(1, keepdim=True)
        log_weights, means = (counts[:, 0] / m).log(), shares @ x / counts
        if kind == "full":
            spread = (shares[:, None] * x.T) @ x / counts[..., None]
            spread += 1e-6 * identity - means[:, :, None] * means[:, None]
        else:
            spread = shares @ squares / counts - means.square() + 1e-6
            spread = spread.mean(1, True).expand(-1, d) if kind == "spherical" else spread
    return float(likelihood) - d * math.log(2 * math.pi) / 2


def factor_analysis(rows: np.ndarray, rank: int, device: str) -> float:
    """The mean log-likelihood, by scikit-learn's iteration and stopping rule on the moments."""
    covariance = torch.cov(torch.from_numpy(rows).to(device).T, correction=0)
    noise, before = torch.ones_like(covariance[0]), -math.inf
    for _ in range(1000):
        unit = noise.sqrt()
        values, vectors = torch.linalg.eigh(covariance / unit / unit[:, None])
        top = values[-rank:].clamp(min=1)
        discrepancy = top.log().sum() + values.sum() - (top - 1).sum() + noise.log().sum()
        likelihood = -float(discrepancy + len(noise) * math.log(2 * math.pi)) / 2
        if len(rows) * (likelihood - before) < 1e-2:
            break
        explained = noise * (vectors[:, -rank:].square() @ (top - 1))
        noise, before = (covariance.diagonal() - explained).clamp(min=1e-12), likelihood
    return likelihood


def contrastive(
    pairs: Pairs, steps: int, seeds: range, device: str = "cpu", graphed: bool = False
) -> np.ndarray:
    """Each seed's final loss: every network in one batched product, with its own order of rows."""
    torch.manual_seed(seeds[0])
    rows = torch.from_numpy(np.stack(pairs[:2], 1)).to(device)
    similar, count = torch.tensor(pairs[2], device=device), len(seeds)
    shapes = (rows.shape[2], HIDDEN), (HIDDEN, WIDTH)
    weights = [torch.randn(count, *shape, device=device) / shape[0] ** 0.5 for shape in shapes]
    biases = [torch.zeros(count, 1, shape[1], device=device) for shape in shapes]
    params = [p.requires_grad_() for p in weights + biases]
    optimizer = torch.optim.Adam(params, RATE, fused=True, capturable=graphed)
    chosen = torch.zeros(count, BATCH, dtype=torch.long, device=device)

    def losses(chosen: torch.Tensor) -> torch.Tensor:
        x = rows.index_select(0, chosen.flatten()).view(count, -1, rows.shape[2])
        h = torch.baddbmm(biases[1], torch.baddbmm(biases[0], x, weights[0]).tanh(), weights[1])
        f = (h * (1 + h.square().sum(2, True)).rsqrt()).unflatten(1, (-1, 2))
        logits = similar[chosen] * (f[:, :, 0] * f[:, :, 1]).sum(2)
        return -torch.nn.functional.logsigmoid(logits).mean(1)

    def update() -> None:
        optimizer.zero_grad()
        losses(chosen).sum().backward()
        optimizer.step()

    advance: Callable[[], None] = update
    for step in range(steps):
        if not (place := step * BATCH % len(rows)):
            order = _permutations(count, len(rows), device)
        chosen.copy_(order[:, place : place + BATCH])
        if graphed and step == 3:  # after the optimiser has made its state
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                update()
            advance = graph.replay
        advance()
    with torch.no_grad():
        return losses(torch.arange(len(rows), device=device).expand(count, -1)).cpu().numpy()


def _permutations(count: int, size: int, device: str) -> torch.Tensor:
    if device == "cpu":
        return torch.stack([torch.randperm(size) for _ in range(count)])
    return torch.rand(count, size, device=device).argsort(1)


def mixture_sweep(sweep: Sweep, starts: int, seeds: int, device: str) -> np.ndarray:
    """Excess risks of a vote in each cluster of the best of `starts` runs of k-means."""
    problem, m, n, _ = sweep
    k, d, lane = problem.components, problem.dim, torch.arange(seeds, device=device)[:, None]
    truth = torch.randn(seeds, k, d, device=device)
    least = (torch.cdist(truth, truth) + 1e9 * torch.eye(k, device=device)).amin((1, 2), True)
    truth *= problem.separation / least
    classes = torch.randint(2, (seeds, k), device=device).float()

    def draw(count: int) -> tuple[torch.Tensor, torch.Tensor]:
        cluster = torch.randint(k, (seeds, count), device=device)
        return truth[lane, cluster] + torch.randn(seeds, count, d, device=device), cluster

    def scores(rows: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
        return torch.baddbmm(centres.square().sum(2)[:, None] / -2, rows, centres.mT)

    unlabeled, (x, cluster), test = draw(m)[0], draw(n), draw(problem.test_rows)[0]
    lengths, runs = unlabeled.square().sum(2, True), []
    for _ in range(starts):
        # Greedy k-means++, as in scikit-learn: each seed is the best of four draws.
        nearest, found = torch.full_like(lengths, 1e9), []
        for _ in range(k):
            tried = unlabeled[lane, torch.multinomial(nearest[..., 0], 4, replacement=True)]
            left = torch.minimum(nearest, (lengths - 2 * scores(unlabeled, tried)).clamp(min=0))
            best = left.sum(1).argmin(1, True)
            found.append(tried[lane, best])
            nearest = left.take_along_dim(best[..., None], 2)
        centres = torch.cat(found, 1)
        for _ in range(15):
            peak, nearest_centre = scores(unlabeled, centres).max(2, True)
            members = (nearest_centre == torch.arange(k, device=device)).float().mT
            centres = members @ unlabeled / members.sum(2, True).clamp(min=1)
        runs.append((peak.sum((1, 2)), centres))
    fits, candidates = map(torch.stack, zip(*runs, strict=True))
    centres = candidates[fits.argmax(0), lane[:, 0]]
    flipped = torch.rand(seeds, n, device=device) < problem.noise
    signs = torch.where(classes[lane, cluster].bool() ^ flipped, 1.0, -1.0)
    votes = torch.zeros_like(classes).scatter_add(1, scores(x, centres).argmax(2), signs) > 0
    one = (scores(test, truth).softmax(2) @ classes[..., None])[..., 0]
    wrong = votes[lane, scores(test, centres).argmax(2)] != (one > 0.5)
    return ((1 - 2 * problem.noise) * ((2 * one - 1).abs() * wrong).mean(1)).cpu().numpy()


def vae(ours: TwoPhase, rows: np.ndarray, seeds: range) -> np.ndarray:
    """Each seed's negative ELBO on its own rows (seeds, m, d), after Adam with a cosine rate."""
    latent, (hidden,), solver = ours.model.latent, ours.model.hidden, ours.solver
    batch, rate, steps = solver.batch_size, solver.learning_rate, int(solver.steps)
    torch.manual_seed(seeds[0])
    x = torch.from_numpy(rows[list(seeds)])
    scale, (count, m, d) = x.std(1, correction=0, keepdim=True), x.shape
    x = (x - x.mean(1, True)) / scale
    shapes = (d, hidden), (hidden, 2 * latent), (latent, hidden), (hidden, d)
    weights = [torch.randn(count, *shape) / shape[0] ** 0.5 for shape in shapes]
    biases = [torch.zeros(count, 1, shape[1]) for shape in shapes]
    log_noise = torch.zeros(count, 1, d)
    params = [p.requires_grad_() for p in (*weights, *biases, log_noise)]
    optimizer = torch.optim.Adam(params, rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    def network(x: torch.Tensor, first: int) -> torch.Tensor:
        inner = torch.baddbmm(biases[first], x, weights[first]).tanh()
        return torch.baddbmm(biases[first + 1], inner, weights[first + 1])

    def losses(x: torch.Tensor) -> torch.Tensor:
        mean, log_variance = network(x, 0).chunk(2, 2)
        deviation = (log_variance / 2).exp()
        errors = x - network(mean + deviation * torch.randn_like(mean), 2)
        squares = errors.square().mean(1, True)
        reconstruction = (squares * (-log_noise).exp() + log_noise).sum((1, 2))
        divergence = (mean.square() + deviation.square() - 1 - log_variance).sum(2).mean(1)
        return (reconstruction + divergence) / 2

    for step in range(steps):
        if not (place := step * batch % m):
            shuffled = x[torch.arange(count)[:, None], _permutations(count, m, "cpu")]
        optimizer.zero_grad()
        losses(shuffled[:, place : place + batch]).sum().backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return (losses(x) + scale.log().sum((1, 2)) + d * math.log(2 * math.pi) / 2).numpy()
