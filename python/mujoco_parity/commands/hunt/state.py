"""All that a hunt has learnt, and the file from which it resumes."""

import dataclasses
import enum
import hashlib
import json
import pathlib
from typing import Any

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands.hunt import incidents
from mujoco_parity.commands.hunt import merging
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator import recipes
from mujoco_parity.core import results
from mujoco_parity.report import envelope

FILE = 'hunt-state.json'
_FORMAT, _VERSION = 'mujoco-parity hunt', 1


class Status(enum.StrEnum):
  """How far a distinct finding has come."""

  PENDING = 'pending'  # its reduction is still to be made, or to be finished
  CONFIRMED = 'confirmed'  # by its script
  UNCONFIRMED = 'unconfirmed'  # its script does not show it
  NO_SCRIPT = 'no script'  # reduced, on a backend that has none
  NOT_REDUCED = 'not reduced'
  KNOWN = 'known'  # its reduced model has a known cause, or --known lists it
  MERGED = 'merged'  # its reduced model shows another of the findings

  @property
  def is_new(self) -> bool:
    return self not in (Status.KNOWN, Status.MERGED)


@dataclasses.dataclass
class Entry:
  """One distinct finding.

  Attributes:
    key: what it is merged by.
    signature: the signature of the finding in the first of `models`.
    finding: the finding as the JSON report has it, from its reduced model if
      there is one.
    models: the numbers of the models that show it. The first is reduced.
    features: the features of that first model.
    status: how far it has come.
    note: the reason for that status, or what a crash printed.
    reduced_key: its key in the reduced model, where `needs` is more exact.
  """

  key: merging.Key
  signature: results.Signature
  finding: dict[str, Any]
  models: list[int]
  features: list[str]
  status: Status = Status.PENDING
  note: str = ''
  reduced_key: merging.Key | None = None

  @property
  def keys(self) -> set[merging.Key]:
    return {self.key, self.reduced_key or self.key}

  @property
  def title(self) -> str:
    return (self.reduced_key or self.key).title

  @property
  def is_incident(self) -> bool:
    """Whether it is a crash, a hang or an exception."""
    return self.key.stage in incidents.KINDS

  def as_finding(self) -> results.Finding:
    """Undoes envelope.plain, which writes a NaN as text."""
    given = dict(self.finding)
    for name in 'reference value error effect tolerance largest_effect'.split():
      given[name] = None if given[name] is None else float(given[name])
    cause = given['cause'] and results.Cause(**given['cause'])
    sensors = {
      name: results.Reading(float(each['reference']), float(each['value']))
      for name, each in given['sensors'].items()
    }
    needs = tuple(given['needs'])
    given |= {'cause': cause, 'sensors': sensors, 'needs': needs}
    return results.Finding(**given)


@dataclasses.dataclass
class State:
  """What is saved after every model.

  Attributes:
    settings: what must be the same for a hunt to resume.
    seconds: of all runs together.
    done: the numbers of the models that need not be run again.
    judged: how many of them came to a verdict.
    entries: the distinct findings.
    known: for each known cause, how many findings had it.
    not_judged: for each reason, the models that it kept from a verdict.
    bugs: for each traceback of our own code, the models that led to it.
    left_out: for each feature that some model had to do without, one reason.
    partners: the pairs of features that were judged; see plan.add_pairs.
  """

  settings: dict[str, Any]
  seconds: float = 0.0
  done: list[int] = dataclasses.field(default_factory=list)
  judged: int = 0
  entries: list[Entry] = dataclasses.field(default_factory=list)
  known: dict[str, int] = dataclasses.field(default_factory=dict)
  not_judged: dict[str, list[int]] = dataclasses.field(default_factory=dict)
  bugs: dict[str, list[int]] = dataclasses.field(default_factory=dict)
  left_out: dict[str, str] = dataclasses.field(default_factory=dict)
  partners: dict[str, int] = dataclasses.field(default_factory=dict)

  @property
  def new(self) -> list[Entry]:
    return [entry for entry in self.entries if entry.status.is_new]

  def add(self, number: int, examined: tasks.Examined) -> list[Entry]:
    """Counts a model; returns the findings that it is the first to show."""
    self.done.append(number)
    self.left_out |= examined.left_out
    if examined.reason is not None:
      self.not_judged.setdefault(examined.reason, []).append(number)
    else:
      self.judged += 1
      plan.add_pairs(self.partners, examined.features)
    first = []
    for key, signature, cause, finding in examined.sightings:
      if cause is not None:
        self.known[cause] = self.known.get(cause, 0) + 1
      elif (entry := self.find(key)) is None:
        first.append(Entry(key, signature, finding, [number], []))
        first[-1].features += examined.features
        self.entries.append(first[-1])
      elif number not in entry.models:
        entry.models.append(number)
    return first

  def find(self, key: merging.Key) -> Entry | None:
    """Returns the entry that a key belongs to, after any merging."""
    entry = next((e for e in self.entries if key in e.keys), None)
    if entry is not None and entry.status == Status.MERGED:
      return next(e for e in self.entries if e.key.name == entry.note)
    return entry

  def save(self, folder: pathlib.Path) -> None:
    content = {'format': _FORMAT, 'version': _VERSION, **envelope.plain(self)}
    content['partners'] = {k: f'{v:x}' for k, v in self.partners.items()}
    files.write_text(folder / FILE, json.dumps(content) + '\n')


def generator_digest() -> str:
  """Returns a hash of the table of features, which decides the plan."""
  rows = [(g.name, [*g.edits], g.chance, g.count) for g in recipes.GROUPS]
  return hashlib.sha256(repr((plan.FAMILY, rows)).encode()).hexdigest()[:12]


def file_of(path: files.PathLike) -> pathlib.Path:
  """Returns the path of a hunt's file, given that or its folder."""
  path = pathlib.Path(path)
  return path / FILE if path.is_dir() else path


def load(path: pathlib.Path) -> State:
  try:
    content = json.loads(path.read_bytes())
  except OSError as error:
    raise errors.InputError(f'cannot read {path}: {error.strerror}') from error
  except ValueError:
    content = None
  if not isinstance(content, dict) or content.pop('format', 0) != _FORMAT:
    raise errors.InputError(f'{path} is not the file of a hunt')
  if (version := content.pop('version', None)) != _VERSION:
    raise errors.InputError(
      f'{path} is a hunt of version {version}, and this release reads version '
      f'{_VERSION}'
    )
  try:
    return _state(content)
  except (AttributeError, LookupError, TypeError, ValueError) as error:
    raise errors.InputError(f'{path} is damaged: {error!r}') from error


def _key(parts: list[Any]) -> merging.Key:
  stage, field, subject, finite, needs = parts
  return merging.Key(stage, field, subject, finite, tuple(needs))


def _state(content: dict[str, Any]) -> State:
  state, empty = State(**content), State({})
  for name, value in vars(state).items():
    if type(value) is not type(getattr(empty, name)):
      raise TypeError(f'{name} is a {type(value).__name__}')
  state.partners = {k: int(v, 16) for k, v in content['partners'].items()}
  state.entries = [Entry(**each) for each in content['entries']]
  for entry, given in zip(state.entries, content['entries'], strict=True):
    entry.key, entry.status = _key(given['key']), Status(given['status'])
    entry.reduced_key = given['reduced_key'] and _key(given['reduced_key'])
    entry.signature = results.Signature(*given['signature'])
    entry.models = [int(each) for each in (entry.models[0], *entry.models[1:])]
    entry.as_finding()
  return state
