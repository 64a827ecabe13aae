"""All that a hunt has learnt, and the file from which it resumes."""

from collections.abc import Callable, Iterable
import dataclasses
import enum
import hashlib
import json
import operator
import pathlib
import re
from typing import Any, Self

import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands.hunt import incidents
from mujoco_parity.commands.hunt import merging
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator import recipes
from mujoco_parity.commands.reduce.culprit import Culprit
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.engines import probes
from mujoco_parity.judge.tolerance import tail
from mujoco_parity.report import envelope

FILE = 'hunt-state.json'
_FORMAT, _VERSION = 'mujoco-parity hunt', 2


class Status(enum.StrEnum):
  """How far a finding has come."""

  PENDING = 'pending'  # it is yet to be told from the faults, and reduced
  CONFIRMED = 'confirmed'  # by its script
  UNCONFIRMED = 'unconfirmed'  # its script does not show it
  NO_SCRIPT = 'no script'  # reduced, on a backend that has none
  NOT_REDUCED = 'not reduced'
  KNOWN = 'known'  # --known lists it
  MERGED = 'merged'  # it is another entry; only version 1 keeps these

  @property
  def is_new(self) -> bool:
    return self not in (Status.KNOWN, Status.MERGED)


@dataclasses.dataclass
class Entry:
  """One fault, or a finding that is pending.

  Attributes:
    name: of its files.
    key: what it is merged by; that of its reduced model, once there is one.
    signature: the signature of the finding in the first of `models`.
    finding: the finding as the JSON report has it, from its reduced model if
      there is one.
    models: the numbers of the models that show it. The first is reduced.
    features: the features of that first model.
    symptoms: the signature of each finding that proved to be this fault.
    status: how far it has come.
    note: the reason for that status, or what a crash printed.
    culprit: what its reduced model points to.
    needs: in an entry of version 1, the needs that stood for its triggers.
  """

  name: str
  key: merging.Key
  signature: results.Signature
  finding: dict[str, Any]
  models: list[int]
  features: list[str]
  symptoms: list[str]
  status: Status = Status.PENDING
  note: str = ''
  culprit: Culprit | None = None
  needs: list[str] | None = None

  def blames_another(self, other: Self) -> bool:
    """Whether the arbiter finds one engine wrong here, and the other there."""
    rulings = {each.finding.get('wrong') for each in (self, other)}
    return {results.BACKEND, results.REFERENCE} <= rulings

  def covers(self, other: Self) -> bool:
    """Whether the other is this fault, by what was measured of both."""
    if self.blames_another(other):
      return False
    if self.needs is None:
      return self.key.covers(other.key)
    own = other.finding['needs']
    return self.key.symptom == other.key.symptom and all(
      any(each.startswith(need) for each in own) for need in self.needs
    )

  def take_in(self, other: Self) -> None:
    """Counts another entry's models and symptoms as this fault's."""
    self.models = list(dict.fromkeys([*self.models, *other.models]))
    self.symptoms = list(dict.fromkeys([*self.symptoms, *other.symptoms]))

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
    entries: the faults, and the findings that are pending.
    known: for each reason to set a finding aside, how many findings had it.
    first_known: for each such reason, the first model that had it.
    not_judged: for each reason, the models that it kept from a verdict.
    bugs: for each traceback of our own code, the models that led to it.
    left_out: for each feature that some model had to do without, one reason.
    partners: the pairs of features that were judged; see plan.add_pairs.
    tails: by signature, the errors of findings that are small enough for noise.
    robots: the real robots that some of the models are made from.
    steered: the costly features of each family, by its first model's number.
    kernels: by function and specialization, the first model that launched each.
    in_source: how many kernels each file of the backend defines.
  """

  settings: dict[str, Any]
  seconds: float = 0.0
  done: list[int] = dataclasses.field(default_factory=list)
  judged: int = 0
  entries: list[Entry] = dataclasses.field(default_factory=list)
  known: dict[str, int] = dataclasses.field(default_factory=dict)
  first_known: dict[str, int] = dataclasses.field(default_factory=dict)
  not_judged: dict[str, list[int]] = dataclasses.field(default_factory=dict)
  bugs: dict[str, list[int]] = dataclasses.field(default_factory=dict)
  left_out: dict[str, str] = dataclasses.field(default_factory=dict)
  partners: dict[str, int] = dataclasses.field(default_factory=dict)
  tails: dict[str, list[float]] = dataclasses.field(default_factory=dict)
  robots: list[str] = dataclasses.field(default_factory=list)
  steered: dict[str, list[str]] = dataclasses.field(default_factory=dict)
  kernels: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
  in_source: dict[str, int] = dataclasses.field(default_factory=dict)

  @property
  def new(self) -> list[Entry]:
    return [entry for entry in self.entries if entry.status.is_new]

  @property
  def settled(self) -> list[Entry]:
    return [entry for entry in self.entries if entry.status != Status.PENDING]

  @property
  def faults(self) -> list[Entry]:
    return [entry for entry in self.settled if entry.status.is_new]

  @property
  def reached(self) -> set[probes.Kernel]:
    return {probes.Kernel(f, s) for f in self.kernels for s in self.kernels[f]}

  def add(self, number: int, examined: tasks.Examined) -> list[Entry]:
    """Counts a model; returns its findings that are now pending."""
    self.done.append(number)
    self.left_out |= examined.left_out
    if examined.reason is not None:
      self.not_judged.setdefault(examined.reason, []).append(number)
    else:
      self.judged += 1
      plan.add_pairs(self.partners, examined.features)
    for function, specialization in sorted(examined.kernels):
      self.kernels.setdefault(function, {}).setdefault(specialization, number)
    pending = []
    for place, (key, signature, known, finding) in enumerate(
      examined.sightings
    ):
      entry = Entry(
        *(f'pending_{number}_{place}', key, signature, finding),
        *([number], list(examined.features), [str(signature)]),
      )
      if known is None and self._is_noise(entry):
        known = merging.TAIL
      if known is not None:
        self.set_aside(known, number)
      elif not entry.is_incident:
        pending.append(entry)
      elif same := self.incident(key):
        same.take_in(entry)
      else:
        pending.append(dataclasses.replace(entry, name=key.name))
    self.entries += pending
    return pending

  def _is_noise(self, entry: Entry) -> bool:
    """Counts a finding's errors; returns whether rounding explains all so far.

    A check calls errors a finding if noise would give them with a chance of
    under 1%. Among thousands of checks that happens often, so the same rule is
    applied again to all the states of the hunt.

    Args:
      entry: a finding of the latest model.
    """
    if (
      entry.is_incident
      or fields.BY_NAME[entry.signature.field].table == fields.EXACT
    ):
      return False
    if not (worst := float(entry.finding['error'])) <= tail.MOST_ERROR:
      return False
    errors = self.tails.setdefault(str(entry.signature), [])
    # of its other states, it is known only that they are past the tolerance
    errors += [worst] + [1.0] * (entry.finding['failing_states'] - 1)
    return tail.is_noise(np.array(errors), self.judged * tasks.STATES)

  def incident(self, key: merging.Key) -> Entry | None:
    """Returns the entry of a crash, a hang or an exception, if it has one."""
    return next((e for e in self.entries if e.key.symptom == key.symptom), None)

  def set_aside(self, reason: str, number: int) -> None:
    self.known[reason] = self.known.get(reason, 0) + 1
    self.first_known.setdefault(reason, number)

  def drop(self, entry: Entry) -> None:
    self.entries = [each for each in self.entries if each is not entry]

  def merge(self, entry: Entry) -> list[Entry]:
    """Makes an entry one with those that are its fault; returns those dropped.

    Of two, the one that is kept has the fewer triggers, or else came first.

    Args:
      entry: one of the entries, whose key is final.
    """
    others = [each for each in self.settled if each is not entry]
    kept = next((each for each in others if each.covers(entry)), entry)
    dropped = [entry]
    if kept is entry:
      dropped = [e for e in others if e.status.is_new and entry.covers(e)]
    for each in dropped:
      kept.take_in(each)
      self.drop(each)
    return dropped

  def absorb(self, shard: Self) -> None:
    """Adds all that another shard of the same hunt has learnt."""
    self.seconds += shard.seconds
    self.judged += shard.judged
    self.done = sorted(self.done + shard.done)
    self.left_out |= shard.left_out
    self.steered |= shard.steered
    self.in_source |= shard.in_source
    _combine(self.known, shard.known, operator.add)
    _combine(self.not_judged, shard.not_judged, operator.add)
    _combine(self.tails, shard.tails, operator.add)
    _combine(self.bugs, shard.bugs, operator.add)
    _combine(self.partners, shard.partners, operator.or_)
    _combine(self.first_known, shard.first_known, min)
    for function, firsts in shard.kernels.items():
      _combine(self.kernels.setdefault(function, {}), firsts, min)
    for entry in shard.entries:
      self.entries.append(entry)
      if entry.status != Status.PENDING:
        self.merge(entry)

  def save(self, folder: pathlib.Path) -> None:
    content = {'format': _FORMAT, 'version': _VERSION, **envelope.plain(self)}
    content['partners'] = {k: f'{v:x}' for k, v in self.partners.items()}
    files.write_text(folder / FILE, json.dumps(content) + '\n')


def _combine(
  ours: dict[str, Any], theirs: dict[str, Any], both: Callable[[Any, Any], Any]
) -> None:
  for name, value in theirs.items():
    ours[name] = both(ours[name], value) if name in ours else value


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
  if (version := content.pop('version', None)) not in (1, _VERSION):
    raise errors.InputError(
      f'{path} is a hunt of version {version}, and this release reads versions '
      f'1 to {_VERSION}'
    )
  try:
    if version == 1:
      content['entries'] = [*map(_from_version_1, content['entries'])]
    return _state(content)
  except (AttributeError, LookupError, TypeError, ValueError) as error:
    raise errors.InputError(f'{path} is damaged: {error!r}') from error


def _from_version_1(entry: dict[str, Any]) -> dict[str, Any]:
  """Returns an entry that had needs in its key, and no triggers."""
  first, signature = entry['key'], results.Signature(*entry['signature'])
  stage, field, subject, finite, needs = entry.pop('reduced_key') or first
  key = merging.Key(stage, field, subject, finite)
  if stage not in incidents.KINDS:
    key = merging.Key.of(signature)
  digest = hashlib.sha256(repr((*first[:4], tuple(first[4]))).encode())
  name = re.sub(r'\W+', '_', f'{first[1]} {first[2]} {digest.hexdigest()[:6]}')
  symptoms = [str(signature)]
  return entry | {
    'name': name,
    'key': key,
    'symptoms': symptoms,
    'needs': needs,
  }


def _tuples(parts: Iterable[Any]) -> list[Any]:
  return [tuple(each) if isinstance(each, list) else each for each in parts]


def _state(content: dict[str, Any]) -> State:
  state, empty = State(**content), State({})
  for name, value in vars(state).items():
    if type(value) is not type(getattr(empty, name)):
      raise TypeError(f'{name} is a {type(value).__name__}')
  state.partners = {k: int(v, 16) for k, v in content['partners'].items()}
  state.entries = [Entry(**each) for each in content['entries']]
  for entry, given in zip(state.entries, content['entries'], strict=True):
    entry.key = merging.Key(*_tuples(given['key']))
    entry.status = Status(given['status'])
    if culprit := given.get('culprit'):
      entry.culprit = Culprit(*_tuples(culprit.values()))
    if not re.fullmatch(r'\w+', entry.name):  # it becomes a path
      raise ValueError(f'{entry.name!r} is not the name of a fault')
    entry.signature = results.Signature(*given['signature'])
    entry.models = [int(each) for each in (entry.models[0], *entry.models[1:])]
    entry.as_finding()
  return state
