"""Refuses MuJoCo's global callbacks, which no backend would call."""

import mujoco

from mujoco_parity import errors

_GETTER = 'get_mjcb_'
# mjcb_time only serves the profiler, and changes no result
_NAMES = tuple(
  name.removeprefix(_GETTER)
  for name in dir(mujoco)
  if name.startswith(_GETTER) and name != f'{_GETTER}time'
)


def require_none() -> None:
  """Raises InputError if a callback would change the reference's physics.

  To clear it for the run instead would give a verdict on other physics than
  the user's own simulation has.
  """
  found = [n for n in _NAMES if getattr(mujoco, _GETTER + n)() is not None]
  if not found:
    return
  listed = ', '.join(f'mjcb_{name}' for name in found)
  calls = ' and '.join(f'mujoco.set_mjcb_{name}(None)' for name in found)
  remedy = f'to check the model alone, first call {calls}'
  if 'control' in found:
    remedy += '; a controller can be given as policy= instead'
  raise errors.InputError(
    f"the backends cannot run MuJoCo's callbacks, and this process has set "
    f'{listed}; {remedy}'
  )
