"""Latent-variable models: phase 1."""

from jaxpretrain.models.autoregressive import Autoregressive
from jaxpretrain.models.base import Featurizer, Frozen, Model, Raw
from jaxpretrain.models.column_views import ColumnViews
from jaxpretrain.models.contrastive import Contrastive, Pairs
from jaxpretrain.models.diffusion import Diffusion
from jaxpretrain.models.embedding import InfoNCE, Paired, Student, TeacherPairs
from jaxpretrain.models.ensemble import Ensemble
from jaxpretrain.models.factor import Factor, FactorParams
from jaxpretrain.models.factor_mixture import FactorMixture, FactorMixtureParams
from jaxpretrain.models.masked import MaskedAutoencoder
from jaxpretrain.models.mixed import MixedMixture, MixedParams
from jaxpretrain.models.mixture import Mixture, MixtureParams
from jaxpretrain.models.stochastic import StochasticModel
from jaxpretrain.models.vae import VAE

__all__ = [
    "VAE",
    "Autoregressive",
    "ColumnViews",
    "Contrastive",
    "Diffusion",
    "Ensemble",
    "Factor",
    "FactorMixture",
    "FactorMixtureParams",
    "FactorParams",
    "Featurizer",
    "Frozen",
    "InfoNCE",
    "MaskedAutoencoder",
    "MixedMixture",
    "MixedParams",
    "Mixture",
    "MixtureParams",
    "Model",
    "Paired",
    "Pairs",
    "Raw",
    "StochasticModel",
    "Student",
    "TeacherPairs",
]
