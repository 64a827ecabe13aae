"""A crash, a hang or an exception of an engine, as a finding with its files."""

from collections.abc import Callable, Sequence
import math

import mujoco

from mujoco_parity import files
from mujoco_parity.commands import worker
from mujoco_parity.commands.hunt import merging
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.reduce import bug_report
from mujoco_parity.commands.reduce import script
from mujoco_parity.core import elements
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.engines import scripts
from mujoco_parity.io import models
from mujoco_parity.report import envelope
from mujoco_parity.report import terminal

KINDS = worker.CRASH, worker.HANG, worker.ERROR


def _finding(stage: str, field: str, element: str) -> results.Finding:
  nan = math.nan
  return results.Finding(2, stage, field, element, None, 0, 1, 0.0, nan, nan)


def sighting(incident: worker.IncidentError) -> tasks.Sighting:
  finding = _finding(incident.kind, incident.what, incident.place)
  # a process that hangs in a loop may be stopped anywhere in it, so the place
  # is ignored
  place = '' if incident.kind == worker.HANG else incident.place
  key = merging.Key(incident.kind, incident.what, place, True)
  return tasks.Sighting(key, finding.signature, None, envelope.plain(finding))


def fewest(
  features: Sequence[str], shows: Callable[[Sequence[str]], bool]
) -> list[str]:
  """Returns the features that `shows` needs, by dropping ever smaller sets."""
  kept = list(features)

  def drop(some: Sequence[str]) -> None:
    if shows(rest := [each for each in kept if each not in some]):
      kept[:] = rest
    elif len(some) > 1:
      drop(some[: len(some) // 2])
      drop(some[len(some) // 2 :])

  drop(features)
  return kept


def write(
  target: tasks.Target,
  key: merging.Key,
  text: str,
  features: Sequence[str],
  details: str,
) -> None:
  """Writes the model, a script that takes one step of it, and a bug report."""
  name = key.name
  files.write_text(target.folder / f'{name}.xml', text)
  commands = [f'mujoco-parity check {name}.xml --backend={target.backend}']
  if registry.script(target.backend):
    with models.quiet():
      code = _script(target, mujoco.MjModel.from_xml_string(text), name)
    files.write_text(target.folder / f'{name}.py', code)
    commands.insert(0, f'python {name}.py')
  parts = [
    f'# {target.backend}: {key.title}',
    'This model gets no answer. The generator added these features to its '
    f'skeleton: {", ".join(features) or "none"}.',
    bug_report.block(details),
    '## To reproduce',
    bug_report.block('\n'.join(commands), 'sh'),
    '## Model',
    bug_report.block(text, 'xml'),
    '## Versions',
    bug_report.block('\n'.join(terminal.table([*registry.versions().items()]))),
    f'{script.MARK}.',
  ]
  files.write_text(target.folder / f'{name}.md', '\n\n'.join(parts) + '\n')


def _script(target: tasks.Target, mjm: mujoco.MjModel, name: str) -> str:
  locus = elements.describe(mjm, 'dof', 0)
  finding = _finding('integrator', 'step.qvel', locus.text)
  finding = finding.at(locus=locus)
  options = scripts.Options(target.device, None, None, {})
  return script.render(mjm, finding, target.backend, [f'{name}.xml'], options)
