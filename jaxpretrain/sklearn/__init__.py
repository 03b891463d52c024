"""Estimators in scikit-learn's style. They check and convert; the mathematics is in the core."""

from jaxpretrain.sklearn.distiller import CrossModalDistiller
from jaxpretrain.sklearn.factor import FactorAnalysis
from jaxpretrain.sklearn.factor_mixture import MixtureOfFactors
from jaxpretrain.sklearn.latent_class import LatentClass
from jaxpretrain.sklearn.mixture import GaussianMixture
from jaxpretrain.sklearn.pretrained import PretrainedClassifier, PretrainedRegressor

__all__ = [
    "CrossModalDistiller",
    "FactorAnalysis",
    "GaussianMixture",
    "LatentClass",
    "MixtureOfFactors",
    "PretrainedClassifier",
    "PretrainedRegressor",
]
