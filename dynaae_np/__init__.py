"""Move a trained policy to a new domain, from unlabelled and unpaired transitions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dynaae_np.agents.adaptation import adapt
    from dynaae_np.agents.agent import Agent
    from dynaae_np.config import Config
    from dynaae_np.logs import Transitions
    from dynaae_np.report import Report
    from dynaae_np.training import train
    from dynaae_np.translation.align import AlignmentError, align
    from dynaae_np.translator import Translator

# Each name is imported on first use, so that `dynaae_np.poster` loads nothing else of the package.
_MODULE_NAMES = {
    "Agent": "agents.agent",
    "AlignmentError": "translation.align",
    "Config": "config",
    "Report": "report",
    "Transitions": "logs",
    "Translator": "translator",
    "adapt": "agents.adaptation",
    "align": "translation.align",
    "train": "training",
}
__all__ = list(_MODULE_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_NAMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
