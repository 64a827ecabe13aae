"""Judges generated and mutated models, and reports each new fault."""

import pathlib
import re
from typing import Any

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common
from mujoco_parity.cli import streams
from mujoco_parity.engines import table

USAGE = '--out=FOLDER [flags]'

_INTERRUPTED = 130
_TEXT, _NUMBER = flags.DEFINE_string, flags.DEFINE_integer

# fmt: off
_FLAGS: tuple[tuple[Any, str, Any, str], ...] = (
  (_TEXT, 'out', None,
   'The folder of the findings. If it holds a hunt, that is resumed.'),
  (flags.DEFINE_float, 'budget', 3600, 'Seconds for which to hunt.'),
  (_NUMBER, 'seed', 0, 'Of the models.'),
  (_TEXT, 'backend', table.DEFAULT, f'One of {", ".join(table.ROWS)}.'),
  (_TEXT, 'device', None, 'cpu or cuda:N. Default: a GPU, if there is one.'),
  (_NUMBER, 'models', None, 'Stop after this many, those of earlier runs too.'),
  (_TEXT, 'shard', '1/1', 'I/N: judge only that share of the models.'),
  (_NUMBER, 'workers', None, 'How many processes. Default: one for each core.'),
  (flags.DEFINE_float, 'patience', 900,
   'Seconds for one compile or run; to exceed them twice is a hang.'),
  (flags.DEFINE_float, 'reduce_budget', 180, 'Seconds for each reduction.'),
  (flags.DEFINE_multi_string, 'known', [],
   'The folder or hunt-state.json of an earlier hunt, whose findings are set '
   'aside. Repeatable.'),
  (flags.DEFINE_multi_string, 'robot', [],
   'A model, a folder of models or a task, to be mutated. Repeatable. Default: '
   "those in the backend's package; --robot= gives none."),
  (flags.DEFINE_multi_string, 'merge', [],
   "A shard's folder. Repeatable. Nothing is run: the shards' faults are "
   'written to --out, each once.'),
)
# fmt: on


def define(values: flags.FlagValues) -> None:
  for define_flag, name, default, text in _FLAGS:
    define_flag(name, default, text, flag_values=values)
  common.define_outputs(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command; returns the exit code."""
  if arguments:
    raise errors.InputError('hunt takes no model but by --robot=MODEL')
  if not values.out:
    raise errors.InputError('give --out=FOLDER for the findings')
  if not (shard := re.fullmatch(r'(\d+)/(\d+)', values.shard)):
    raise errors.InputError(f'shard must be I/N, not {values.shard!r}')
  from mujoco_parity.commands.hunt import result
  from mujoco_parity.commands.hunt import run as hunt_lib
  from mujoco_parity.commands.hunt import shards
  from mujoco_parity.commands.hunt import tasks
  from mujoco_parity.engines import registry
  from mujoco_parity.report import envelope

  names = 'budget seed models workers patience reduce_budget known'.split()
  given: dict[str, Any] = {name: values[name].value for name in names}
  if values.robot:
    given['robots'] = [each for each in values.robot if each]
  options = hunt_lib.Options(shard=(int(shard[1]), int(shard[2])), **given)
  target = tasks.Target(pathlib.Path(values.out), values.backend, values.device)
  reports = common.report_paths(values)
  if values.merge:
    hunt = shards.join(target.folder, values.merge, reports)
  else:
    hunt = hunt_lib.hunt(target, options, reports)
  report = envelope.Report(
    registry.versions(),
    (hunt.published(),),
    describe=lambda: result.describe(hunt),
  )
  code = common.publish(values, report)
  for line in result.bugs(hunt):
    streams.complain(line)
  if hunt.interrupted:
    return _INTERRUPTED
  return common.OUR_BUG if hunt.state.bugs else code
