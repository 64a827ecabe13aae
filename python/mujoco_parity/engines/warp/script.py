"""MJWarp's part of a reproducer script."""

from typing import Any

import mujoco

from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import scripts

_LEAST_ROOM = 64


class Writer(scripts.Writer):
  sections = scripts.sections(__file__)
  modules = ('mujoco_warp', 'warp')

  def slots(
    self, name: str, mjm: mujoco.MjModel, options: scripts.Options
  ) -> dict[str, Any]:
    mjd = states_lib.initial(mjm, 0).to_data(mjm)
    mujoco.mj_fwdPosition(mjm, mjd)
    device = (options.device or '').lower().replace('gpu', 'cuda')
    lines = (_setting(*each) for each in options.extra.items())
    return {
      'device': ascii(device or None),
      'nconmax': options.nconmax or _room(mjd.ncon),
      'njmax': options.njmax or _room(mjd.nefc),
      'options': ''.join(f'\n    {line}' for line in lines),
    }


def _setting(name: str, text: str) -> str:
  if name == 'tolerance':
    return f'm.opt.tolerance.fill_({float(text)!r})'
  value = {'true': 'True', 'false': 'False'}.get(text.lower())
  return f'm.opt.{name} = {value or int(text)}'


def _room(needed: int) -> int:
  return max(_LEAST_ROOM, 1 << (2 * needed - 1).bit_length())
