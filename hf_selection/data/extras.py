"""Libraries that are installed only with an extra."""

import importlib.util


def require_extra(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"This needs {module}. In your clone of hf_selection, run: pip install '.[{extra}]'")
