"""Finds the cheapest settings under which a backend agrees with CPU MuJoCo."""

import dataclasses

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import check
from mujoco_parity.cli import common

USAGE = 'MODEL [flags]'


def define(values: flags.FlagValues) -> None:
  check.define(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command, and returns the exit code."""
  model = common.one_model(arguments)
  from mujoco_parity.commands.align import api as align
  from mujoco_parity.commands.align import page
  from mujoco_parity.commands.align import text
  from mujoco_parity.commands.check import api
  from mujoco_parity.commands.check import drafting
  from mujoco_parity.io import drafts

  request = dataclasses.replace(
    common.request(values, [model], 'write_accept', 'save_trace'),
    save_trace=values.save_trace,
    also=values.also,
  )
  backends = api.backend_names(values.backend)
  if values.write_accept:
    drafts.require_new(values.write_accept)
    if len(backends) > 1:
      raise errors.InputError('--write_accept takes one backend here')
  found, unwritten = align.each_backend(model, request, backends)
  published = [text.published(each) for each in found]
  aligned = dataclasses.replace(request, override=found[0].alignment.overrides)
  draft = {'write_accept': lambda: drafting.draft([model], backends, aligned)}
  return common.finish(
    values,
    published,
    text.render(found),
    draft,
    unwritten,
    lambda: page.build(found),
  )
