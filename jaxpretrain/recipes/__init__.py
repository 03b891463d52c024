"""Cross-modality distillation on folders of files: the second paper's three tasks."""

from jaxpretrain.recipes.run import run_recipe
from jaxpretrain.recipes.scenes import write_scenes
from jaxpretrain.recipes.settings import Recipe
from jaxpretrain.recipes.trained import Trained, load_trained

__all__ = ["Recipe", "Trained", "load_trained", "run_recipe", "write_scenes"]
