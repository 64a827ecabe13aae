"""Flags of the commands that run many worlds and time them."""

from collections.abc import Collection

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common

MOST_WORLDS = 1 << 16


def define(
  values: flags.FlagValues, unused: Collection[str], steps: str
) -> None:
  """Defines the shared flags but for `unused`; `steps` is that flag's help."""
  common.define_backend(values, 'mujoco')
  flags.DEFINE_integer('steps', None, steps, flag_values=values)
  common.define_request(values, ('backend', 'steps', *unused))
  common.define_outputs(values)
  text = 'Rounds of timing, of which the median counts.'
  flags.DEFINE_integer('rounds', 5, text, lower_bound=1, flag_values=values)


def backends(values: flags.FlagValues) -> list[str]:
  """Returns the distinct names, having checked that each can run."""
  from mujoco_parity.engines.native import installed

  names = list(dict.fromkeys(name.strip() for name in values.backend))
  if not names:
    raise errors.InputError('no backend was given')
  for name in names:
    installed.find(name).devices()  # fails if the packages do not fit
  return names
