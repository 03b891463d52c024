"""The only things of ours that a model file can name, and where each lives today.

A name and its class's fields are part of the format. When a class moves or is renamed, change its
place here and keep its name. A field that is added needs a default.
"""

import pkgutil

PLACES = {
    "Blend": "jaxpretrain.heads.blend:Blend",
    "ClusterLabels": "jaxpretrain.heads.clusters:ClusterLabels",
    "Column": "jaxpretrain.io.features:Column",
    "Eigenmap": "jaxpretrain.models.eigenmap:Eigenmap",
    "Ensemble": "jaxpretrain.models.ensemble:Ensemble",
    "EnsembleParams": "jaxpretrain.models.ensemble:EnsembleParams",
    "Factor": "jaxpretrain.models.factor:Factor",
    "FactorParams": "jaxpretrain.models.factor:FactorParams",
    "Frozen": "jaxpretrain.models.base:Frozen",
    "KernelClassifier": "jaxpretrain.heads.kernel:KernelClassifier",
    "KernelParams": "jaxpretrain.heads.kernel:KernelParams",
    "Linear": "jaxpretrain.heads.linear:Linear",
    "LinearParams": "jaxpretrain.heads.linear:LinearParams",
    "Logistic": "jaxpretrain.heads.logistic:Logistic",
    "Mixture": "jaxpretrain.models.mixture:Mixture",
    "MixtureParams": "jaxpretrain.models.mixture:MixtureParams",
    "Raw": "jaxpretrain.models.base:Raw",
    "Solution": "jaxpretrain.core.solution:Solution",
    "Truncated": "jaxpretrain.heads.truncated:Truncated",
    "TunedRidge": "jaxpretrain.heads.linear:TunedRidge",
    "TwoPhaseFit": "jaxpretrain.learners.two_phase:TwoPhaseFit",
}
TYPES = {name: pkgutil.resolve_name(place) for name, place in PLACES.items()}
