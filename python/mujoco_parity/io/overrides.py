"""Applies NAME=VALUE changes to a compiled model."""

from collections.abc import Iterable
import copy
import re
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.io import models

_CHOICES = {
  'opt.integrator': mujoco.mjtIntegrator,
  'opt.cone': mujoco.mjtCone,
  'opt.solver': mujoco.mjtSolver,
  'opt.jacobian': mujoco.mjtJacobian,
}
# as MJCF spells them, where that is not in lower case
_SPELLED = {w.upper(): w for w in ('CG', 'PGS', 'Newton', 'Euler', 'RK4')}
_BITS = {
  'opt.disableflags': mujoco.mjtDisableBit,
  'opt.enableflags': mujoco.mjtEnableBit,
}


def split(override: str) -> tuple[str, str]:
  name, equals, text = (part.strip() for part in override.partition('='))
  if not (name and equals and text):
    raise errors.InputError(f'override {override!r} is not NAME=VALUE')
  return name, text


def apply(mjm: mujoco.MjModel, overrides: Iterable[str]) -> mujoco.MjModel:
  """Returns a copy of the model with the overrides applied in order."""
  mjm = copy.copy(mjm)
  for name, text in map(split, overrides):
    if name.startswith('flag.'):
      _set_flag(mjm.opt, name.removeprefix('flag.'), text)
    elif name in _CHOICES:
      models.put(mjm, name, _member(name, text, _members(_CHOICES[name])))
    elif name in _BITS:
      models.put(mjm, name, _bits(name, text))
    else:
      _set_numbers(mjm, name, text)
  return mjm


def current(mjm: mujoco.MjModel, name: str) -> str:
  """Returns the value that a model has for the name of an override."""
  if name.startswith('flag.'):
    enabled = copy.copy(mjm.opt)
    _set_flag(enabled, name.removeprefix('flag.'), 'enable')
    return 'enable' if enabled == mjm.opt else 'disable'
  value = models.get(mjm, name)
  if name in _CHOICES:
    word = _CHOICES[name](int(value)).name.split('_', 1)[1]
    return _SPELLED.get(word, word.lower())
  return ' '.join(f'{each:g}' for each in np.unique(value))


def _members(enum: Any) -> dict[str, int]:
  items = enum.__members__.items()
  return {k.split('_', 1)[1].lower(): int(v) for k, v in items if '_' in k}


def _member(name: str, text: str, members: dict[str, int]) -> int:
  if text.isdecimal() and int(text) in members.values():
    return int(text)
  word = re.sub(r'^mj[a-z]+_', '', text.strip().lower())
  if word not in members:
    raise errors.unknown(name, text, members)
  return members[word]


def _bits(name: str, text: str) -> int:
  members = _members(_BITS[name])
  if text.isdecimal() and not int(text) & ~sum(members.values()):
    return int(text)
  return sum({_member(name, word, members) for word in text.split('|')})


def _set_flag(opt: mujoco.MjOption, flag: str, text: str) -> None:
  enable = _member(f'flag.{flag}', text, {'disable': 0, 'enable': 1})
  for name, enum in _BITS.items():
    if bit := _members(enum).get(flag):
      on = enable == (name == 'opt.enableflags')
      leaf = name.removeprefix('opt.')
      setattr(opt, leaf, getattr(opt, leaf) & ~bit | bit * on)
      return
  valid = [flag for enum in _BITS.values() for flag in _members(enum)]
  raise errors.unknown('flag', flag, valid)


def _set_numbers(mjm: mujoco.MjModel, name: str, text: str) -> None:
  # integer arrays hold the model's structure, which must stay consistent
  valid = {
    key: np.asarray(value)
    for key, value in models.parameters(mjm).items()
    if key.startswith('opt.') or np.asarray(value).dtype == float
  }
  if name not in valid:
    raise errors.unknown('override', name, valid)
  current = valid[name]
  try:
    values = np.array(re.split(r'[\s,]+', text.strip('[]() ')), float)
    values = np.broadcast_to(values, current.shape or (1,))
  except ValueError:
    count = current.shape[-1] if current.shape else 1
    message = f'override {name}={text}: expected {count} number(s)'
    raise errors.InputError(message) from None
  problem = _problem(name, values, whole=current.dtype.kind == 'i')
  if problem:
    raise errors.InputError(f'override {name}={text}: {problem}')
  models.put(mjm, name, values.reshape(current.shape))
  if '.' not in name:
    mujoco.mj_setConst(mjm, mujoco.MjData(mjm))


def _problem(name: str, values: np.ndarray, whole: bool) -> str | None:
  if not np.isfinite(values).all():
    return 'must be finite'
  if whole and (values[0] % 1 or not 0 <= values[0] < 2**31):
    return 'must be a whole number, 0 or more'
  if name in ('opt.timestep', 'opt.impratio') and values[0] <= 0:
    return 'must be positive'
  return None
