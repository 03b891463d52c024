"""The only things of ours that a model file can name, and where each lives today.

A name and its class's fields are part of the format. When a class moves or is renamed, change its
place here and keep its name. A field that is added needs a default, and any other change a step in
migrations/models.py.
"""

import pkgutil
import sys
from typing import Any

PLACES = {
    "Contrastive": "jaxpretrain.models.contrastive:Contrastive",
    "Pairs": "jaxpretrain.models.contrastive:Pairs",
    "Embedding": "jaxpretrain.models.embedding:Embedding",
    "InfoNCE": "jaxpretrain.models.embedding:InfoNCE",
    "Student": "jaxpretrain.models.embedding:Student",
    "Crop": "jaxpretrain.models.views:Crop",
    "Jitter": "jaxpretrain.models.views:Jitter",
    "PixelLogistic": "jaxpretrain.heads.pixels:PixelLogistic",
    "TeacherPairs": "jaxpretrain.models.embedding:TeacherPairs",
    "Reweighted": "jaxpretrain.learners.adjusted:Reweighted",
    "Scaled": "jaxpretrain.learners.adjusted:Scaled",
    "ScaledFit": "jaxpretrain.learners.adjusted:ScaledFit",
    "Batch": "jaxpretrain.core.data:Batch",
    "Moments": "jaxpretrain.core.data:Moments",
    "EM": "jaxpretrain.solvers:EM",
    "Exact": "jaxpretrain.solvers:Exact",
    "Langevin": "jaxpretrain.solvers:Langevin",
    "KernelPrior": "jaxpretrain.heads.gp:KernelPrior",
    "Optax": "jaxpretrain.solvers:Optax",
    "Restarts": "jaxpretrain.solvers:Restarts",
    "Training": "jaxpretrain.solvers:Training",
    "Drops": "jaxpretrain.solvers.training:Drops",
    "cosine": "jaxpretrain.solvers.training:cosine",
    "StreamFit": "jaxpretrain.solvers.streaming:StreamFit",
    "TwoPhase": "jaxpretrain.learners.two_phase:TwoPhase",
    "BestOf": "jaxpretrain.learners.baselines:BestOf",
    "Chosen": "jaxpretrain.learners.baselines:Chosen",
    "LabeledOnly": "jaxpretrain.learners.baselines:LabeledOnly",
    "Selection": "jaxpretrain.learners.selection:Selection",
    "TableModel": "jaxpretrain.sklearn.table_model:TableModel",
    "LabeledRows": "jaxpretrain.tables.label_files.labeled_rows:LabeledRows",
    "CrossModalDistiller": "jaxpretrain.sklearn:CrossModalDistiller",
    "FactorAnalysis": "jaxpretrain.sklearn:FactorAnalysis",
    "GaussianMixture": "jaxpretrain.sklearn:GaussianMixture",
    "PretrainedClassifier": "jaxpretrain.sklearn:PretrainedClassifier",
    "PretrainedRegressor": "jaxpretrain.sklearn:PretrainedRegressor",
    "ConvNet": "jaxpretrain.encoders:ConvNet",
    "FramePool": "jaxpretrain.encoders:FramePool",
    "FromNNX": "jaxpretrain.encoders:FromNNX",
    "MLP": "jaxpretrain.encoders:MLP",
    "ResNet": "jaxpretrain.encoders:ResNet",
    "LinearEncoder": "jaxpretrain.encoders:Linear",
    "FactorStatistics": "jaxpretrain.models.factor.incomplete:Statistics",
    "MixtureStatistics": "jaxpretrain.models.mixture.statistics:Statistics",
    "rectify": "jaxpretrain.sklearn.distiller:_rectify",
    "StandardScaler": "sklearn.preprocessing:StandardScaler",
    "ColumnEncoder": "jaxpretrain.tables.columns.encoder:ColumnEncoder",
    "BooleanColumn": "jaxpretrain.tables.columns.kinds:Boolean",
    "CategoryColumn": "jaxpretrain.tables.columns.kinds:Category",
    "DateColumn": "jaxpretrain.tables.columns.times:Date",
    "DurationColumn": "jaxpretrain.tables.columns.times:Duration",
    "LeftOutColumn": "jaxpretrain.tables.columns.kinds:LeftOut",
    "NumberColumn": "jaxpretrain.tables.columns.kinds:Number",
    "TextColumn": "jaxpretrain.tables.columns.text:Text",
    "EmbeddedColumn": "jaxpretrain.tables.columns.vectors:Embedded",
    "CoordinateColumn": "jaxpretrain.tables.columns.vectors:Coordinate",
    "BERT": "jaxpretrain.encoders:BERT",
    "Filler": "jaxpretrain.tables.columns.filling:Filler",
    "Reduction": "jaxpretrain.tables.columns.wide:Reduction",
    "Blend": "jaxpretrain.heads.blend:Blend",
    "ClusterLabels": "jaxpretrain.heads.clusters:ClusterLabels",
    "ColumnViews": "jaxpretrain.models.column_views:ColumnViews",
    "ViewParams": "jaxpretrain.models.column_views:ViewParams",
    "WithProxy": "jaxpretrain.models.proxy:WithProxy",
    "ProxyParams": "jaxpretrain.models.proxy:ProxyParams",
    "KernelRidge": "jaxpretrain.models.proxy:KernelRidge",
    "VectorViews": "jaxpretrain.numerics.embeddings:VectorViews",
    "Margins": "jaxpretrain.numerics.marginals:Margins",
    "Dependence": "jaxpretrain.models.dependence:Dependence",
    "GaussianProcess": "jaxpretrain.heads.gp:GaussianProcess",
    "ProcessParams": "jaxpretrain.heads.gp.prediction:ProcessParams",
    "Process": "jaxpretrain.heads.gp.conditioning:Process",
    "ProcessKernel": "jaxpretrain.heads.gp.kernel:Kernel",
    "ProcessPosterior": "jaxpretrain.heads.gp.posterior:Posterior",
    "ProcessReader": "jaxpretrain.heads.gp.inputs:Reader",
    "ClassLikelihood": "jaxpretrain.heads.gp.indicators:Indicators",
    "ProbitLikelihood": "jaxpretrain.heads.gp.probit:Probit",
    "ValueLikelihood": "jaxpretrain.heads.gp.warped:WarpedGaussian",
    "Eigenmap": "jaxpretrain.models.eigenmap:Eigenmap",
    "Ensemble": "jaxpretrain.models.ensemble:Ensemble",
    "EnsembleParams": "jaxpretrain.models.ensemble:EnsembleParams",
    "Factor": "jaxpretrain.models.factor:Factor",
    "FactorMixture": "jaxpretrain.models.factor_mixture:FactorMixture",
    "FactorMixtureParams": "jaxpretrain.models.factor_mixture:FactorMixtureParams",
    "FactorMixtureStatistics": "jaxpretrain.models.factor_mixture.statistics:Statistics",
    "MixedMixture": "jaxpretrain.models.mixed:MixedMixture",
    "MixedParams": "jaxpretrain.models.mixed:MixedParams",
    "MixedStatistics": "jaxpretrain.models.mixed.statistics:Statistics",
    "FactorEvidence": "jaxpretrain.sklearn.correlations:Evidence",
    "LikelihoodRatios": "jaxpretrain.models.factor.fit_indices:Ratios",
    "ClassEvidence": "jaxpretrain.sklearn.class_summary:ClassEvidence",
    "LatentClass": "jaxpretrain.sklearn:LatentClass",
    "MixtureOfFactors": "jaxpretrain.sklearn:MixtureOfFactors",
    "FactorParams": "jaxpretrain.models.factor:FactorParams",
    "Frozen": "jaxpretrain.models.base:Frozen",
    "KernelClassifier": "jaxpretrain.heads.kernel:KernelClassifier",
    "KernelParams": "jaxpretrain.heads.kernel:KernelParams",
    "Linear": "jaxpretrain.heads.linear:Linear",
    "LinearParams": "jaxpretrain.heads.linear:LinearParams",
    "Logistic": "jaxpretrain.heads.logistic:Logistic",
    "Mixture": "jaxpretrain.models.mixture:Mixture",
    "MixtureParams": "jaxpretrain.models.mixture:MixtureParams",
    "VAE": "jaxpretrain.models.vae:VAE",
    "VAEParams": "jaxpretrain.models.vae:VAEParams",
    "Joint": "jaxpretrain.learners.joint:Joint",
    "FineTuned": "jaxpretrain.learners.finetuning:FineTuned",
    "FromScratch": "jaxpretrain.learners.finetuning:FromScratch",
    "MaskedAutoencoder": "jaxpretrain.models.masked:MaskedAutoencoder",
    "Diffusion": "jaxpretrain.models.diffusion:Diffusion",
    "Autoregressive": "jaxpretrain.models.autoregressive:Autoregressive",
    "Transformer": "jaxpretrain.encoders:Transformer",
    "Raw": "jaxpretrain.models.base:Raw",
    "Solution": "jaxpretrain.core.solution:Solution",
    "Truncated": "jaxpretrain.heads.truncated:Truncated",
    "TunedRidge": "jaxpretrain.heads.linear:TunedRidge",
    "TwoPhaseFit": "jaxpretrain.learners.two_phase:TwoPhaseFit",
}
_ACTIVATIONS = "celu elu gelu leaky_relu relu selu sigmoid silu softplus"
_OPTIMIZERS = (
    "adabelief adadelta adafactor adagrad adam adamax adamaxw adamw adan amsgrad lamb lars lbfgs "
    "lion nadam nadamw novograd polyak_sgd radam rmsprop rprop sgd sign_sgd yogi"
)
# Functions are only referred to. Loading calls none of them.
PLACES |= {name: f"jax.nn:{name}" for name in _ACTIVATIONS.split()} | {"tanh": "jax.numpy:tanh"}
PLACES |= {name: f"optax:{name}" for name in _OPTIMIZERS.split()}


def resolve(name: str) -> Any:
    return pkgutil.resolve_name(PLACES[name])


def name_of(value: object) -> str | None:
    """The stored name of one of our classes or functions."""
    for name, place in PLACES.items():
        module, attribute = place.split(":")
        # What was never imported cannot be in a model, and flax is slow to import.
        if getattr(sys.modules.get(module), attribute, name_of) is value:
            return name
    return None
