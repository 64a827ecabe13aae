"""The judge's rules, which are in C++: see cc/judge/."""

import functools
import operator
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.core import fields
from mujoco_parity.core.states import States

try:
  from mujoco_parity._native.judge import _core as rules
except ImportError as error:
  raise ImportError(
    f'the compiled part of mujoco-parity does not load: {error}. Build it for '
    'this Python with `pip install .` in the repository, or with '
    '`python setup.py build_ext --inplace` to run from its sources'
  ) from error

# what only some versions of MuJoCo have
_OPTIONAL = frozenset(
  'flg_adhesion flg_surfacevel geom_adhesion geom_surfacevel pair_adhesion '
  'actuator_ctrladr actuator_ctrlnum actuator_outnum '
  'mjtDyn.mjDYN_PID mjtDyn.mjDYN_DCMOTOR'.split()
)


def _read(mjm: mujoco.MjModel, name: str) -> Any:
  if name == 'solver_table':
    return fields.SOLVER
  is_enumerator = name.startswith('mjt')
  try:
    value = operator.attrgetter(name)(mujoco if is_enumerator else mjm)
  except AttributeError:
    if name in _OPTIONAL:
      return ()
    raise
  return int(value) if is_enumerator else value


def model(mjm: mujoco.MjModel) -> Any:
  """Returns a copy of what the rules need; it holds no mesh or height field."""
  return rules.Model(functools.partial(_read, mjm))


def edits(states: States) -> list[tuple[str, np.ndarray, np.ndarray]]:
  """Returns the parameters that the states' worlds have values of."""
  if not (states.worlds and len(states)):
    return []
  return list(states.worlds.as_edited())


def of_state(parts: Any) -> dict[str, np.ndarray]:
  """Returns the parts of some states, by the names that the rules give them."""
  return {f'state.{name}': values for name, values in parts.items()}
