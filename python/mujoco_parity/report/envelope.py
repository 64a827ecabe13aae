"""The report: a command's results, and every way to show or save them."""

from collections.abc import Callable, Mapping, Sequence
import dataclasses
import functools
import json
import math
import os
from typing import Any, Protocol

import markupsafe

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import results as results_lib
from mujoco_parity.io import drafts
from mujoco_parity.io import protection
from mujoco_parity.report import checks
from mujoco_parity.report import document as document_lib
from mujoco_parity.report import junit
from mujoco_parity.report import terminal
from mujoco_parity.report.html import page

SCHEMA = 1
JSON, JUNIT, DRAFT, HTML = KINDS = '.json', '.xml', '.toml', '.html'
_NOTEBOOK_HEIGHT = 640  # pixels


class Run(Protocol):
  """What a report needs of the run that it came from."""

  def require_safe(self, outputs: Sequence[files.PathLike | None]) -> None: ...

  def draft(self) -> str: ...


def _unwritten() -> Any:
  return dataclasses.field(default=None, repr=False, compare=False)


@dataclasses.dataclass(frozen=True)
class Report:
  """What a command found. `print` shows it, and so does a notebook.

  Attributes:
    versions: of the packages.
    results: one for each model and backend.
  """

  versions: Mapping[str, str]
  results: tuple[results_lib.Result, ...]
  _: dataclasses.KW_ONLY
  # builds the command's document, if that is not a check's
  describe: Callable[[], document_lib.Document] | None = _unwritten()
  run: Run | None = _unwritten()

  @property
  def verdict(self) -> str:
    """The worst of the results': `differs`, `inconclusive` or `match`."""
    return document_lib.worst(result.verdict for result in self.results)

  @property
  def findings(self) -> tuple[results_lib.Finding, ...]:
    return tuple(f for result in self.results for f in result.findings)

  def _document(self) -> document_lib.Document:
    return self.describe() if self.describe else checks.describe(self.results)

  def to_text(self, verbose: bool = False, width: int | None = None) -> str:
    """Returns what the command prints, wrapped if a width is given."""
    return terminal.render(self._document(), verbose, width)

  def to_dict(self) -> dict[str, Any]:
    """Returns what --json writes."""
    return {'schema': SCHEMA, **plain(self)}

  def to_json(self) -> str:
    return json.dumps(self.to_dict(), indent=2, allow_nan=False) + '\n'

  def to_html(self) -> str:
    """Returns the page that --html writes."""
    return page.render(self._document(), self.versions)

  def save(self, path: files.PathLike, kind: str | None = None) -> None:
    """Writes the report to a file, whole or not at all.

    Args:
      path: ends in .html for the page, .json, .xml for JUnit, or .toml for a
        draft of a file of accepted differences. A draft runs further checks.
      kind: one of those endings, if the path has another.

    Raises:
      InputError: if the file cannot be written, is an input of the run, or
        holds something else. A draft never replaces a file.
    """
    if not isinstance(path, str | os.PathLike):
      raise errors.InputError(f'give a path, not {type(path).__name__}')
    kind = kind or os.path.splitext(path)[1].lower()
    if kind not in KINDS:
      raise errors.unknown('ending of a report', kind, KINDS)
    if self.run:
      self.run.require_safe([path])
    else:
      protection.require_safe([path], (), ())
    require_replaceable(path, kind)
    text = self._render(kind)
    require_replaceable(path, kind)  # a page or a draft can take minutes
    files.write_text(path, text, replace=kind != DRAFT)

  def _render(self, kind: str) -> str:
    if kind == DRAFT:
      if self.run is None:
        raise errors.InputError('this report has no check to draft a file from')
      return self.run.draft()
    if kind == JUNIT:
      return junit.render(self._document())
    return self.to_json() if kind == JSON else self.to_html()

  def __getstate__(self) -> dict[str, Any]:
    """Leaves out the run, which may hold the user's own functions."""
    describe = functools.partial(dataclasses.replace, self._document())
    return vars(self) | {'describe': describe, 'run': None}

  def __str__(self) -> str:
    return self.to_text()

  def _repr_html_(self) -> str:
    """Returns the page in a frame, to keep its styles out of a notebook."""
    return str(
      markupsafe.Markup(
        '<iframe sandbox="allow-scripts" title="mujoco-parity" '
        'style="width:100%;height:{}px;border:0" srcdoc="{}"></iframe>'
      ).format(_NOTEBOOK_HEIGHT, self.to_html())
    )


def require_replaceable(path: files.PathLike, kind: str) -> None:
  """Raises InputError if a report of this kind must not replace the file."""
  if kind == DRAFT:
    drafts.require_new(path)
  else:
    protection.require_own_kind(path, kind)


def plain(value: Any) -> Any:
  """Returns a value as JSON's types; JSON has no NaN, so that becomes text."""
  if dataclasses.is_dataclass(value):
    names = [f.name for f in dataclasses.fields(value) if f.repr]
    return {name: plain(getattr(value, name)) for name in names}
  if isinstance(value, Mapping):
    return {key: plain(item) for key, item in value.items()}
  if isinstance(value, tuple | list):
    return [plain(item) for item in value]
  if isinstance(value, float) and not math.isfinite(value):
    return str(value)
  return value
