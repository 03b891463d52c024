from .distiller import CrossModalDistiller as CrossModalDistiller
from .factor import FactorAnalysis as FactorAnalysis
from .factor_mixture import MixtureOfFactors as MixtureOfFactors
from .latent_class import LatentClass as LatentClass
from .mixture import GaussianMixture as GaussianMixture
from .pretrained import PretrainedClassifier as PretrainedClassifier
from .pretrained import PretrainedRegressor as PretrainedRegressor
