"""Finds the cheapest settings under which a backend agrees with CPU MuJoCo."""

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import check
from mujoco_parity.cli import common

USAGE = 'MODEL [flags]    (a model or a task)'


def define(values: flags.FlagValues) -> None:
  check.define(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command, and returns the exit code."""
  model = common.one_model(arguments)
  from mujoco_parity.commands import api

  asked = common.run_of(values, [model])
  if values.write_accept and len(asked.backends) > 1:
    raise errors.InputError('--write_accept takes one backend here')
  return common.publish(values, *api.aligned(asked))
