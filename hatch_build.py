"""The installer's hook: build the native kernels, or carry on without them."""

import runpy
import subprocess
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernels(BuildHookInterface):
    def initialize(self, version, build_data):
        build = runpy.run_path(str(Path(self.root, "jaxpretrain/native/build.py")))
        library = build["FOLDER"] / build["LIBRARY"]
        try:
            build["compile_library"](library)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or error
            self.app.display_warning(f"No native kernel, so fits take the JAX path: {cause}")
            return
        build_data["artifacts"].append(library.relative_to(self.root).as_posix())
        build_data.update(pure_python=False, tag=f"py3-none-{build['platform_tag']()}")
