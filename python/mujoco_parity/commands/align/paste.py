"""Writes settings as the MJCF and the Python that a user would paste."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.commands import trials as shared
from mujoco_parity.commands.align.result import Change
from mujoco_parity.commands.align.trials import Settings
from mujoco_parity.engines import backend
from mujoco_parity.io import models
from mujoco_parity.io import overrides

# each enum, and its members as MJCF spells them where that is not lower case
_ENUMS = {
  'opt.integrator': mujoco.mjtIntegrator,
  'opt.cone': mujoco.mjtCone,
  'opt.solver': mujoco.mjtSolver,
  'opt.jacobian': mujoco.mjtJacobian,
}
_SPELLING = {each.lower(): each for each in 'Euler RK4 PGS CG Newton'.split()}


def _member(name: str, mjm: mujoco.MjModel) -> str:
  return _ENUMS[name](models.get(mjm, name)).name


def _bit(name: str) -> tuple[str, Any]:
  """Returns the field that holds a flag, and its bit."""
  word = name.removeprefix('flag.').upper()
  if bit := getattr(mujoco.mjtDisableBit, f'mjDSBL_{word}', None):
    return 'opt.disableflags', bit
  return 'opt.enableflags', getattr(mujoco.mjtEnableBit, f'mjENBL_{word}')


def _value(name: str, mjm: mujoco.MjModel) -> str | None:
  """Returns an option or a flag as MJCF has it."""
  if name in _ENUMS:
    word = _member(name, mjm).partition('_')[2].lower()
    return _SPELLING.get(word, word)
  if name.startswith('flag.'):
    field, bit = _bit(name)
    is_set = bool(models.get(mjm, field) & int(bit))
    return 'enable' if is_set == (field == 'opt.enableflags') else 'disable'
  return repr(models.get(mjm, name)) if name.startswith('opt.') else None


def changes(mjm: mujoco.MjModel, settings: Settings) -> tuple[Change, ...]:
  return tuple(Change(k, _value(k, mjm), text) for k, text in settings.items())


def _of_the_model(
  mjm: mujoco.MjModel, settings: Settings
) -> tuple[list[str], mujoco.MjModel]:
  """Returns the names that are not the backend's own, and the changed model."""
  names = [name for name in settings if not name.startswith(shared.PREFIX)]
  return names, overrides.apply(mjm, (f'{k}={settings[k]}' for k in names))


def mjcf(mjm: mujoco.MjModel, settings: Settings) -> Iterator[str]:
  """Yields lines for the end of the file, where they replace earlier values."""
  names, changed = _of_the_model(mjm, settings)
  options, flags = (
    ''.join(
      f' {name.removeprefix(prefix)}="{_value(name, changed)}"'
      for name in names
      if name.startswith(prefix)
    )
    for prefix in ('opt.', 'flag.')
  )
  if flags:
    yield from (f'<option{options}>', f'  <flag{flags}/>', '</option>')
  elif options:
    yield f'<option{options}/>'
  for name in (each for each in names if '.' not in each):
    # no one line of MJCF replaces what each element says for itself
    element, _, attribute = name.partition('_')
    count = np.count_nonzero(models.get(mjm, name) != models.get(changed, name))
    yield (
      f'<!-- set {attribute}="{settings[name]}" on every {element} and in '
      f'every default; it is something else on {count} now -->'
    )


def python(mjm: mujoco.MjModel, settings: Settings) -> Iterator[str]:
  """Yields lines that change the MjModel called `model`."""
  names, changed = _of_the_model(mjm, settings)
  for name in names:
    if name in _ENUMS:
      enum = _ENUMS[name].__name__
      yield f'model.{name} = mujoco.{enum}.{_member(name, changed)}'
    elif name.startswith('flag.'):
      field, bit = _bit(name)
      operator = '|= ' if models.get(changed, field) & int(bit) else '&= ~'
      member = f'mujoco.{type(bit).__name__}.{bit.name}'
      yield f'model.{field} {operator}int({member})'
    elif name.startswith('opt.'):
      yield f'model.{name} = {_value(name, changed)}'
    else:
      yield f'model.{name}[:] = {settings[name]}'


def backend_python(
  engine: type[backend.Backend], settings: Settings
) -> Iterator[str]:
  """Yields lines that set the options of the backend alone."""
  for name, text in settings.items():
    if name.startswith(shared.PREFIX):
      yield engine.option_line(name.removeprefix(shared.PREFIX), text)
