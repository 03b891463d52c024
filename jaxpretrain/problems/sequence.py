"""Classification of token sequences by the hidden state that emitted the last token."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxpretrain.core.checks import check_count, check_positive, concrete
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import PyTree, Scalar, static
from jaxpretrain.core.types import Key, Value
from jaxpretrain.heads import Logistic
from jaxpretrain.learners.base import Fit, Learner
from jaxpretrain.learners.baselines import BestOf
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Autoregressive, Model, Raw
from jaxpretrain.problems.base import Labeled, Problem, Truth
from jaxpretrain.solvers import Training

Sequence = Int[Array, " length"]

# The memories among which the supervised learner chooses.
_DECAYS = (0.4, 0.6, 0.8)


class Chain(NamedTuple):
    """P(next state | state), and P(token | state). The first state is uniform."""

    transitions: Float[Array, "states states"]
    emissions: Float[Array, "states vocabulary"]


class HiddenMarkov(Model):
    """The forward algorithm (Rabiner, 1989). The representation is P(last state | tokens)."""

    @precise
    def _forward(self, chain: Chain, tokens: Sequence) -> tuple[Value, Float[Array, " states"]]:
        def step(belief: Array, token: Array) -> tuple[Array, Value]:
            joint = belief @ chain.transitions * chain.emissions[:, token]
            return joint / joint.sum(), jnp.log(joint.sum())

        # The uniform law is stationary, so one transition before the first token changes nothing.
        uniform = jnp.full_like(chain.transitions[0], 1 / len(chain.transitions))
        belief, log_probs = lax.scan(step, uniform, tokens)
        return jnp.sum(log_probs), belief

    def log_prob(self, params: Chain, row: Sequence) -> Value:
        return self._forward(params, row)[0]

    def encode(self, params: Chain, x: Sequence) -> Float[Array, " states"]:
        return self._forward(params, x)[1]


class RecentCounts(Raw):
    """Each token's count, in which an occurrence k places from the end counts decay^k."""

    vocabulary: int = static()
    decay: Scalar

    affine = False

    @precise
    def encode(self, params: PyTree, x: Sequence) -> Float[Array, " vocabulary"]:
        return self.decay ** jnp.arange(len(x))[::-1] @ jax.nn.one_hot(x, self.vocabulary)


class HiddenMarkovProblem(Problem):
    """Tokens from a hidden Markov chain, labeled by its last state.

    Each state has its own share of the vocabulary, dealt out anew for each seed. The forward
    algorithm gives the true likelihood and the best classifier. The pretrained learner is an
    `Autoregressive` transformer under a logistic head. The supervised one is a logistic regression
    on counts of the recent tokens, with its memory chosen by cross-validation.

    Attributes:
        states: how many hidden states, and so classes, there are.
        vocabulary: how many different tokens there are.
        length: the tokens in a sequence.
        stay: the chance that the state stays. Otherwise it moves to any other.
        noise: the chance that a token comes from the whole vocabulary, and not its state's share.
        width: the transformer's width, an even number.
        steps: the most steps that the transformer trains for.
        test_rows: how many fresh sequences the regret is averaged over.

    >>> problem = jp.problems.HiddenMarkovProblem(length=10)
    >>> truth = problem.truth(key)
    >>> x, _ = problem.labeled(key, truth, 7)
    >>> x.shape, problem.true_model(7).log_probs(truth.model, x).shape
    ((7, 10), (7,))
    """

    states: int = static(default=4)
    vocabulary: int = static(default=16)
    length: int = static(default=16)
    stay: Scalar = 0.85
    noise: Scalar = 0.3
    width: int = static(default=16)
    steps: Scalar = 600.0
    test_rows: int = static(default=1000)

    default_learners = ("pretrained", "scratch", "supervised", "oracle")

    def check_settings(self) -> None:
        check_count("states", self.states, least=2)
        check_count("vocabulary", self.vocabulary, least=self.states)
        for name in ("length", "width", "test_rows"):
            check_count(name, getattr(self, name))
        check_positive("steps", self.steps)
        for name in ("stay", "noise"):
            if concrete(chance := getattr(self, name)) and not 0 <= chance <= 1:
                raise ValueError(f"{name} must be a chance from 0 to 1, not {chance}.")

    def truth(self, key: Key) -> Truth:
        same = jnp.eye(self.states)
        transitions = self.stay * same + (1 - self.stay) * (1 - same) / (self.states - 1)
        owned = same[:, jax.random.permutation(key, self.vocabulary) % self.states]
        shares = owned / jnp.sum(owned, axis=1, keepdims=True)
        emissions = (1 - self.noise) * shares + self.noise / self.vocabulary
        return Truth(Chain(transitions, emissions), None)

    def unlabeled(self, key: Key, truth: Truth, m: int) -> Int[Array, "m length"]:
        return self.labeled(key, truth, m)[0]

    def labeled(self, key: Key, truth: Truth, n: int) -> Labeled:
        def drawn(chances: Array, uniform: Array) -> Array:
            return jnp.sum(jnp.cumsum(chances, axis=-1)[..., :-1] <= uniform[..., None], axis=-1)

        def step(states: Array, uniform: Array) -> tuple[Array, Array]:
            states = drawn(truth.model.transitions[states], uniform[0])
            return states, drawn(truth.model.emissions[states], uniform[1])

        uniform = jax.random.uniform(key, (n, self.length + 1, 2)).transpose(1, 2, 0)
        first = drawn(jnp.full(self.states, 1 / self.states), uniform[0, 0])
        last, tokens = lax.scan(step, first, uniform[1:])
        return tokens.T, last

    def excess_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """The mean of max_k P(k | x) - P(g(x) | x)."""
        x = self.labeled(key, truth, self.test_rows)[0]
        posterior = HiddenMarkov().transform(truth.model, x)
        chosen = jnp.reshape(fit.predict(x), (-1, 1)) == jnp.arange(self.states)
        return jnp.mean(jnp.max(posterior, axis=1) - jnp.sum(chosen * posterior, axis=1))

    def pretrained(self, n: int) -> TwoPhase:
        from jaxpretrain.encoders import Transformer  # flax is slow to import

        model = Autoregressive(Transformer(self.width, heads=2), self.vocabulary, self.width)
        # Without early stopping it would learn a few sequences by heart.
        solver = Training(self.steps, 32, 1e-2, validation=0.1, every=20)
        return TwoPhase(model, Logistic(self.states, 1e-2), solver)

    def supervised(self, n: int) -> Learner:
        head = Logistic(self.states, 1e-2)
        counts = (RecentCounts(self.vocabulary, decay) for decay in _DECAYS)
        return BestOf(tuple(TwoPhase(model, head) for model in counts), "zero-one")

    def true_model(self, n: int) -> Model:
        return HiddenMarkov()
