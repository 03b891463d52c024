"""The installer's hook: build the native kernels, or carry on without them."""

import importlib.util
import runpy
import subprocess
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernels(BuildHookInterface):
    def initialize(self, version, build_data):
        build = runpy.run_path(str(Path(self.root, "jaxpretrain/native/build.py")))
        library, jaxlib = build["FOLDER"] / build["LIBRARY"], importlib.util.find_spec("jaxlib")
        try:
            if jaxlib is None:
                raise OSError("jaxlib's headers are not to be had for this Python")
            build["compile_library"](Path(jaxlib.origin).with_name("include"), library)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or error
            self.app.display_warning(f"No native kernel, so fits take the JAX path: {cause}")
            return
        build_data["artifacts"].append(library.relative_to(self.root).as_posix())
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
