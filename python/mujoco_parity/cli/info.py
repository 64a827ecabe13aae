"""Prints the versions, the devices, and which shadow is available."""

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import streams

USAGE = ''


def define(values: flags.FlagValues) -> None:
  del values


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  del values
  if arguments:
    raise errors.InputError('info takes no arguments')
  from mujoco_parity.engines import registry
  from mujoco_parity.report import terminal

  streams.say('\n'.join(terminal.table(list(registry.describe().items()))))
  return 0
