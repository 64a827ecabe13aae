"""Finds where, and why, a MuJoCo backend differs from CPU MuJoCo.

The names in `__all__` are the whole public interface; every module is private.
"""

import importlib
from typing import Any, TYPE_CHECKING

from mujoco_parity._version import __version__
from mujoco_parity.errors import InputError

if TYPE_CHECKING:
  from mujoco_parity.commands.api import align
  from mujoco_parity.commands.api import assert_parity
  from mujoco_parity.commands.api import check
  from mujoco_parity.commands.api import reduce
  from mujoco_parity.commands.diff.api import diff
  from mujoco_parity.commands.guard.guard import Guard
  from mujoco_parity.commands.policy.api import compare_policy
  from mujoco_parity.commands.simulation.recorder import Recorder
  from mujoco_parity.commands.simulation.run import check_simulation
  from mujoco_parity.report.envelope import Report
  from mujoco_parity.tasks.loading import on_mujoco

__all__ = [
  'Guard',
  'InputError',
  'Recorder',
  'Report',
  '__version__',
  'align',
  'assert_parity',
  'check',
  'check_simulation',
  'compare_policy',
  'diff',
  'on_mujoco',
  'reduce',
]

# imported on first use, so that --help need not wait for MuJoCo
_MODULES = {
  'Guard': 'commands.guard.guard',
  'Recorder': 'commands.simulation.recorder',
  'Report': 'report.envelope',
  'align': 'commands.api',
  'assert_parity': 'commands.api',
  'check': 'commands.api',
  'check_simulation': 'commands.simulation.run',
  'compare_policy': 'commands.policy.api',
  'diff': 'commands.diff.api',
  'on_mujoco': 'tasks.loading',
  'reduce': 'commands.api',
}


def __getattr__(name: str) -> Any:
  if name not in _MODULES:
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
  return getattr(importlib.import_module(f'{__name__}.{_MODULES[name]}'), name)
