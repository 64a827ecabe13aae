"""Refuses an output that would replace an input, or any other work."""

from collections.abc import Iterable, Sequence
import json
import os
import pathlib
import re
import zipfile

import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.io import dependencies

# The kinds of output, by the suffix that each usually has.
_KINDS = {
  '.json': 'a JSON report',
  '.xml': 'a JUnit report',
  '.html': 'an HTML page',
  '.npz': 'a mujoco-parity trace',
}
_HEAD_BYTES = 1 << 16
_BEGINNINGS = {
  '.json': re.compile(r'\{\s*"schema": *\d+,\s*"versions"'),
  '.xml': re.compile(r'(<\?.*?\?>|<!--.*?-->|\s)*+<testsuite', re.DOTALL),
  '.html': re.compile(r'<(!doctype )?html', re.IGNORECASE),
}


def require_safe(
  outputs: Sequence[files.PathLike],
  models: Iterable[object],
  others: Iterable[object],
  new_models: Sequence[files.PathLike] = (),
) -> None:
  """Raises InputError unless every output can be written without a loss.

  Args:
    outputs: the reports, traces and other files that the run will write.
    models: what it loads. Their includes and assets are inputs too.
    others: its other inputs, of which only the paths matter.
    new_models: the models that it will write. Only these may replace a model.
  """
  if not outputs and not new_models:
    return
  inputs = [path for model in models for path in dependencies.of(model)]
  paths = [each for each in others if isinstance(each, str | os.PathLike)]
  files.require_safe([*new_models, *outputs], [*inputs, *paths])
  # an MjSpec does not know its file, and `--json a.xml b.xml` reads only b.xml
  for path in outputs:
    if dependencies.is_model(path):
      raise errors.InputError(f'will not write {path}: it is a model')


def require_own_kind(path: files.PathLike, kind: str) -> None:
  """Raises InputError if an output would replace a file of another kind.

  Call it before the run, and again before the write.

  Args:
    path: where the output will go.
    kind: `.json`, `.xml` (JUnit), `.html` or `.npz` (a trace), whatever suffix
      the path has.
  """
  if not os.path.isfile(path) or files.is_our_log(path):
    return
  try:
    found = _kind_of(path, kind)
  except OSError as error:
    found = f'unreadable ({error.strerror})'
  if found != _KINDS[kind]:
    raise errors.WriteError(
      f'will not replace {path} with {_KINDS[kind]}: it is {found}; '
      'choose another name, or delete it first'
    )


def _kind_of(path: files.PathLike, expected: str) -> str:
  """Describes a file by its content, or by its name if that has no format."""
  with open(path, 'rb') as file:
    head = file.read(_HEAD_BYTES).decode('utf-8-sig', 'replace').strip()
  if not head:
    return _KINDS[expected]  # as mktemp leaves it, with nothing to lose
  for kind, beginning in _BEGINNINGS.items():
    if beginning.match(head):
      return _KINDS[kind]
  if dependencies.is_model(path):
    return 'a model'
  if zipfile.is_zipfile(path):
    return _archive_kind(path)
  # One unformatted line in a file with the output's suffix is a placeholder.
  named = pathlib.Path(os.path.realpath(path)).suffix.lower() == expected
  formatted = re.search(r'[<=]|":|^\[|\ufffd|\n', head)
  return _KINDS[expected] if named and not formatted else 'another kind of file'


def _archive_kind(path: files.PathLike) -> str:
  try:
    with np.load(path) as archive:
      name = json.loads(str(archive['header']))['format']
  except (KeyError, TypeError, ValueError, zipfile.BadZipFile):
    return 'an archive of other data'
  return errors.printable(f'a {name}')
