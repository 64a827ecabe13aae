"""Runs the engines' known faults, and says which are mended and which new."""

import pathlib

from absl import flags

from mujoco_parity.cli import common

USAGE = '[ID ...] [flags]'


def define(values: flags.FlagValues) -> None:
  """Defines the command's flags."""
  text = 'Whose faults to run. Default: those of every installed engine.'
  flags.DEFINE_list('backend', None, text, flag_values=values)
  text = 'cpu or cuda:N. Default: a GPU, if there is one.'
  flags.DEFINE_string('device', None, text, flag_values=values)
  text = "A folder in which to keep each fault's model and script."
  flags.DEFINE_string('out', None, text, flag_values=values)
  common.define_outputs(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command, and returns the exit code."""
  from mujoco_parity.commands.faults import result
  from mujoco_parity.commands.faults import run as faults_lib
  from mujoco_parity.commands.faults import script
  from mujoco_parity.engines import registry
  from mujoco_parity.report import envelope

  faults, notes = faults_lib.chosen(values.backend, arguments)
  out = None if values.out is None else pathlib.Path(values.out)
  script.require_safe(faults, out, common.report_paths(values))
  engines = faults_lib.run(faults, values.device, out)
  report = envelope.Report(
    registry.versions(),
    tuple(each.published(notes) for each in engines),
    describe=lambda: result.describe(engines, notes, in_full=bool(arguments)),
  )
  return common.publish(values, report)
