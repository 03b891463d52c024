"""Models, heads, solvers and learners as nested parameters of an estimator."""

from typing import Any, Self

from sklearn.base import BaseEstimator

from jaxpretrain.core.settings import settings_of, with_settings
from jaxpretrain.core.struct import Struct


class NestedSettings(BaseEstimator):
    """`set_params(model__rank=3)` swaps in a changed copy, since a `Struct` is frozen."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments, and with `deep` the fields of each `Struct` among them too."""
        params = super().get_params(deep)
        for name, value in list(params.items()):
            if deep and isinstance(value, Struct):
                params |= {f"{name}__{path}": item for path, item in settings_of(value).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change arguments, or fields within them, and return the estimator."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        own, nested = self.get_params(deep=False), dict[str, dict[str, Any]]()
        for path, value in params.items():
            name, _, rest = path.partition("__")
            if rest:
                nested.setdefault(name, {})[rest] = value
        for name, changes in nested.items():
            if isinstance(own.get(name), Struct):
                setattr(self, name, with_settings(own[name], changes))
            elif name in own and own[name] is None:
                raise ValueError(
                    f"{name} is left at its default, which has no {min(changes)} to set. "
                    f"Pass {name}= too."
                )
            else:
                super().set_params(**{f"{name}__{rest}": v for rest, v in changes.items()})
        return self
