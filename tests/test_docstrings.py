"""Every public function says what it returns, and every public name has an example that runs."""

import importlib
import inspect
import re

MODULES = "sklearn losses encoders problems inference theory io plots recipes"


def exports():
    for name in ["", *(f".{module}" for module in MODULES.split())]:
        module = importlib.import_module(f"jaxpretrain{name}")
        for export in module.__all__:
            if callable(value := getattr(module, export)):
                yield f"jp{name}.{export}", value


def test_every_public_name_has_an_example():
    assert not [name for name, value in exports() if ">>>" not in (value.__doc__ or "")]


def test_every_public_function_says_what_it_returns():
    functions = [(name, value) for name, value in exports() if not inspect.isclass(value)]
    giving = [(n, f) for n, f in functions if inspect.signature(f).return_annotation is not None]
    assert len(giving) > 40
    assert not [name for name, f in giving if not re.search("return|yield", f.__doc__, re.I)]
