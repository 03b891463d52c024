"""The semi-supervised maximum-likelihood fit, as a learner."""

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_key, check_positive
from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.struct import Scalar, Struct
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Key, Labels, Rows, Unlabeled, Weights
from jaxpretrain.heads import ClusterLabels, Head
from jaxpretrain.heads.base import class_count
from jaxpretrain.learners.joint.factor import FactorWithResponse
from jaxpretrain.learners.joint.likelihood import JointByGradients
from jaxpretrain.learners.joint.mixture import MixtureWithClasses
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit, as_labeled
from jaxpretrain.models import Model
from jaxpretrain.solvers import solve
from jaxpretrain.solvers.streams.source import Source

_WITH_EM = (FactorWithResponse, MixtureWithClasses)


class Joint(Struct):
    """(phi, psi) = argmax sum_j log p_{phi,psi}(x_j, y_j) + unlabeled_weight sum_i log p_phi(x_i).

    Unlike in `TwoPhase`, the labels shape the representation too. They enter the EM for a `Factor`
    under `Linear`, and for a `Mixture` or a `MixedMixture` under `ClusterLabels`. Any other pair
    descends from its two-phase fit, and the head's loss stands for -log p(y | x).

    A mixture starts from the unlabeled rows' own clusters, or from the labels' classes. It takes
    the second if that has the greater likelihood, or explains the labels far better. EM then finds
    the maximum nearest to it.

    Attributes:
        unlabeled_weight: how much an unlabeled row counts beside a labeled one.
        solver: by default `EM` where it applies. Otherwise L-BFGS, or a network's own `Training`.

    >>> x, z = jp.Factor(1).sample(key, jp.FactorParams(jnp.full((5, 1), 2.0)), 200)
    >>> fit = jp.Joint(jp.Factor(1), jp.Linear()).fit(key, x[50:], x[:50], z[:50, 0])
    >>> bool(jnp.mean((fit.predict(x) - z[:, 0]) ** 2) < 0.1)
    True
    """

    model: Model
    head: Head
    unlabeled_weight: Scalar = 1.0
    solver: Solver | None = None

    def check_settings(self) -> None:
        TwoPhase(self.model, self.head)
        check_positive("unlabeled_weight", self.unlabeled_weight, or_zero=True)

    def fit(
        self,
        key: Key,
        x_unlabeled: Unlabeled | None,
        x: Rows,
        y: Labels,
        *,
        unlabeled_weight: Weights | None = None,
        weight: Weights | None = None,
    ) -> TwoPhaseFit:
        """Return the fit, both of whose solutions report the joint loss. Works under jit and vmap.

        The arguments are those of `TwoPhase.fit`. `x_unlabeled` may be None or have no rows.
        """
        check_key(key)
        if isinstance(x_unlabeled, Source):
            raise ValueError(
                "Joint needs the unlabeled rows in memory. For a stream, use TwoPhase."
            )
        x, y = as_labeled(x, y)
        labeled, factor = as_data((x, self.head.prepare_labels(y)), weight), self.unlabeled_weight
        if x_unlabeled is None or getattr(x_unlabeled, "shape", [1])[0] == 0:
            x_unlabeled, unlabeled_weight, factor = x, None, 0.0
        names = "x_unlabeled", "unlabeled_weight"
        data = self.model.prepare(as_data(x_unlabeled, unlabeled_weight, names))
        if isinstance(x, jax.Array):
            if x.shape[1:] != data.row_shape:
                raise ValueError(
                    f"Rows of x have shape {x.shape[1:]}, and rows of x_unlabeled {data.row_shape}."
                )
            if isinstance(data, Batch) and isinstance(data.rows, jax.Array):
                x = x.astype(jnp.result_type(x, data.rows))
        labeled = Batch((x, labeled.rows[1]), labeled.weight)
        share = factor * data.count / (factor * data.count + labeled.count)
        kinds = (kind for kind in _WITH_EM if kind.suits(self.model, self.head))
        target = next(kinds, JointByGradients)(self.model, self.head, labeled, share)  # type: ignore[arg-type]
        first, second = jax.random.split(key)
        classes = class_count(self.head)
        clusters = ClusterLabels(classes) if classes else self.head
        if isinstance(target, JointByGradients) and MixtureWithClasses.suits(self.model, clusters):
            # No gradient leads from clusters that ignore the classes to ones that follow them.
            by_em = MixtureWithClasses(self.model, clusters, labeled, share)  # type: ignore[arg-type]
            guided = by_em.as_fit(solve(first, by_em, data)).pretraining
            target, start = target.started(first, data, self.solver, guided)
        else:
            target, start = target.started(first, data, self.solver)
        return target.as_fit(solve(second, target, data, self.solver, start=start))
