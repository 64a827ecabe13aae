"""Reads and writes a model's arrays and options by name."""

from typing import Any

import mujoco
import numpy as np


def of(mjm: mujoco.MjModel) -> dict[str, Any]:
  """Returns the model's arrays and options, by names such as opt.gravity."""
  found = {'stat.meaninertia': mjm.stat.meaninertia}
  for name in dir(mjm):
    if not name.startswith('_') and isinstance(getattr(mjm, name), np.ndarray):
      found[name] = getattr(mjm, name)
  for name in dir(mjm.opt):
    if not name.startswith('_'):
      found[f'opt.{name}'] = getattr(mjm.opt, name)
  return found


def get(mjm: mujoco.MjModel, name: str) -> Any:
  """Returns a parameter, or None if this version of MuJoCo lacks it."""
  owner, _, leaf = name.rpartition('.')
  return getattr(getattr(mjm, owner, None) if owner else mjm, leaf, None)


def put(mjm: mujoco.MjModel, name: str, value: Any) -> None:
  current = get(mjm, name)
  if isinstance(current, np.ndarray):
    current[...] = value
  else:
    owner, _, leaf = name.rpartition('.')
    setattr(getattr(mjm, owner) if owner else mjm, leaf, type(current)(value))
