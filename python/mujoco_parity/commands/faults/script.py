"""Writes a fault's model, and a script that needs only the engines.

The script is made of the sections that `reduce` uses to run both engines, and
those of script.py.tmpl.
"""

from collections.abc import Iterator, Sequence
import pathlib
import string
import textwrap

import mujoco

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands.reduce import script as reduce_script
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import registry
from mujoco_parity.engines import scripts
from mujoco_parity.explain.faults import entries
from mujoco_parity.explain.faults.entries import Fault

MARK = 'Written by mujoco-parity faults'

_BOTH_ENGINES = (
  *('state', 'load', 'cpu', 'cpu call', 'cpu getter', 'cpu get'),
  *('run', 'call', 'getter', 'get', 'compare'),
)
_WIDTH = 80


def model(fault: Fault) -> mujoco.MjModel | None:
  """Returns the fault's model, or None if this MuJoCo cannot run it."""
  try:
    mjm = mujoco.MjModel.from_xml_string(fault.model)
    if fault.backend != entries.MUJOCO:  # whose own fault may be this error
      mujoco.mj_fwdPosition(mjm, states_lib.initial(mjm, 0).to_data(mjm))
  except (ValueError, mujoco.FatalError):
    return None
  return mjm


def render(fault: Fault, mjm: mujoco.MjModel, device: str | None) -> str:
  script, sections = fault.script, scripts.sections(__file__)
  slots = {
    'symptom': textwrap.fill(fault.symptom, _WIDTH - len('"""')),
    'mechanism': textwrap.fill(fault.mechanism, _WIDTH),
    'source': fault.source,
    'mark': MARK,
    'first': fault.labels[0],
    'second': fault.labels[1],
    'model': repr(f'{fault.name}.xml'),
    'tolerance': script.tolerance,
    'call': script.call,
    'summary': script.summary,
    'read': repr(script.read),
  }
  if fault.engine.backends:
    writer = registry.script(fault.backend)
    assert writer is not None
    options = scripts.Options(device, extra=fault.engine.options)
    slots |= writer.slots(fault.backend, mjm, options)
    shared = scripts.sections(reduce_script.__file__)
    sections = {**shared, **sections, **writer.sections}
  middle: Sequence[str] = _BOTH_ENGINES
  if script.compare:
    middle = ['custom']
    body = string.Template(script.compare.strip()).substitute(slots)
    slots['compare'] = textwrap.indent(body, '  ')
  order = ('head', 'imports', *middle, 'main')
  text = ''.join(sections[name] for name in order)
  return string.Template(text).substitute(slots)


def paths(fault: Fault, folder: pathlib.Path) -> Iterator[pathlib.Path]:
  """Yields the path of the script, then that of the model."""
  return (folder / f'{fault.name}{suffix}' for suffix in ('.py', '.xml'))


def require_safe(
  faults: Sequence[Fault], folder: pathlib.Path | None, reports: Sequence[str]
) -> None:
  """Makes the folder, and fails unless all files can be written harmlessly."""
  if folder is None:
    files.require_safe(reports, [])
    return
  try:
    folder.mkdir(parents=True, exist_ok=True)
  except OSError as error:
    raise errors.InputError(f'cannot make {folder}: {error.strerror}') from None
  written = [path for fault in faults for path in paths(fault, folder)]
  files.require_safe([*written, *reports], [])
  for path in written:
    if path.exists() and MARK not in path.read_text(errors='replace'):
      raise errors.InputError(
        f'will not write {path}: faults did not write it; give another --out'
      )


def write(
  fault: Fault, mjm: mujoco.MjModel, device: str | None, folder: pathlib.Path
) -> pathlib.Path:
  """Writes the script and its model, and returns the script's path."""
  script, xml = paths(fault, folder)
  files.write_text(xml, f'<!-- {MARK} -->\n{fault.model}')
  files.write_text(script, render(fault, mjm, device))
  return script
