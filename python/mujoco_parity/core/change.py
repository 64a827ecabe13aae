"""A change to a run, which can be applied, described, or written as code.

The causes, `align`, `sweep`, `policy` and `reduce` all ask what happens when a
run is repeated with one thing changed. A Change holds what is changed.
"""

from collections.abc import (
  Callable,
  Collection,
  Iterable,
  Iterator,
  Mapping,
  Sequence,
)
import copy
import dataclasses
import re
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import parameters
from mujoco_parity.core.states import States

Side: TypeAlias = Literal['reference', 'backend']

PREFIX = 'backend.'  # begins a setting that the backend has and MjModel lacks

_CHOICES = {
  'opt.integrator': mujoco.mjtIntegrator,
  'opt.cone': mujoco.mjtCone,
  'opt.solver': mujoco.mjtSolver,
  'opt.jacobian': mujoco.mjtJacobian,
}
_BITS = {
  'opt.disableflags': mujoco.mjtDisableBit,
  'opt.enableflags': mujoco.mjtEnableBit,
}
# the choices that MJCF does not spell in lower case
_SPELLED = {w.upper(): w for w in ('CG', 'PGS', 'Newton', 'Euler', 'RK4')}


class Setting(NamedTuple):
  """One NAME=VALUE of a change, as it acts on a given model.

  Attributes:
    name: such as opt.cone, flag.warmstart, geom_margin or backend.tolerance.
    before: the model's own value as MJCF spells it. It is None for an array
      and for an option of the backend.
    after: the new value, as MJCF spells it.
  """

  name: str
  before: str | None
  after: str


# Turns settings into lines to paste, and skips those that it cannot write.
Style: TypeAlias = Callable[[Sequence[Setting]], Iterable[str]]


class _Edit(NamedTuple):
  description: str
  model: Callable[[mujoco.MjModel], object] | None = None
  only: Side | None = None
  states: Callable[[States], States] | None = None
  fields: frozenset[str] = frozenset()


@dataclasses.dataclass(frozen=True)
class Change:
  """What to do differently in a run. The empty Change is the control.

  `first + second` makes both changes; where they disagree, the second wins.

  Attributes:
    settings: the text of each value, by the name that --override takes. These
      change both engines, and they are what a user can paste.
    edits: changes that no setting can express; see `editing` and `of_states`.
    backend: another backend to run, in place of the user's own simulation.
    device: another device to run on, in place of the user's own.
    alone: whether each state runs in a batch of its own.
  """

  settings: Mapping[str, str] = dataclasses.field(default_factory=dict)
  edits: tuple[_Edit, ...] = ()
  backend: str | None = None
  device: str | None = None
  alone: bool = False

  @classmethod
  def of(cls, *overrides: str) -> Self:
    """Returns the change that some values of --override make."""
    return sum((cls(dict([split(each)])) for each in overrides), cls())

  @classmethod
  def editing(
    cls,
    description: str,
    edit: Callable[[mujoco.MjModel], object],
    only: Side | None = None,
    fields: Collection[str] = (),
  ) -> Self:
    """Returns a change that a function makes to a copy of the model.

    Args:
      description: a phrase that can follow "with", such as "no damping".
      edit: changes a model in place.
      only: the one engine whose model it changes; by default both.
      fields: the model's fields in which every world of a batch takes the
        edited model's values in place of its own.
    """
    return cls(edits=(_Edit(description, edit, only, None, frozenset(fields)),))

  @classmethod
  def of_states(
    cls, description: str, edit: Callable[[States], States]
  ) -> Self:
    """Returns a change to the states, or to the parameters of their worlds."""
    return cls(edits=(_Edit(description, states=edit),))

  def __add__(self, other: Self) -> Self:
    return type(self)(
      {**self.without(*other.settings).settings, **other.settings},
      self.edits + other.edits,
      other.backend or self.backend,
      other.device or self.device,
      other.alone or self.alone,
    )

  def __bool__(self) -> bool:
    return self != Change()

  def __hash__(self) -> int:
    return hash((frozenset(self.settings.items()), self.edits, self.backend))

  def __str__(self) -> str:
    """Returns a phrase that can follow "with"."""
    parts = [*self.overrides, *(edit.description for edit in self.edits)]
    if self.backend:
      parts.append(f'the backend {self.backend}')
    if self.device:
      parts.append(f'the device {self.device}')
    if self.alone:
      parts.append('each state in a batch of its own')
    return ' and '.join(parts) or 'no change'

  def without(self, *names: str) -> Self:
    kept = {k: v for k, v in self.settings.items() if k not in names}
    return dataclasses.replace(self, settings=kept)

  @property
  def overrides(self) -> tuple[str, ...]:
    """The settings, as values for --override."""
    return tuple(f'{name}={text}' for name, text in self.settings.items())

  @property
  def options(self) -> dict[str, str]:
    """The settings that are the backend's own, without their prefix."""
    return {
      name.removeprefix(PREFIX): text
      for name, text in self.settings.items()
      if name.startswith(PREFIX)
    }

  @property
  def _of_the_model(self) -> dict[str, str]:
    return {k: v for k, v in self.settings.items() if not k.startswith(PREFIX)}

  def _model_edits(self, side: Side) -> list[Callable[..., object]]:
    return [e.model for e in self.edits if e.model and e.only in (None, side)]

  def changes_model(self, side: Side) -> bool:
    return bool(self._of_the_model or self._model_edits(side))

  @property
  def is_one_sided(self) -> bool:
    """Whether it gives the two engines different models."""
    return any(edit.only for edit in self.edits)

  def model(
    self, mjm: mujoco.MjModel, side: Side = 'reference'
  ) -> mujoco.MjModel:
    """Returns a changed copy of one engine's model.

    Raises:
      InputError: if a setting has an unknown name or an unusable value.
    """
    mjm = copy.copy(mjm)
    for name, text in self._of_the_model.items():
      _set(mjm, name, text)
    for edit in self._model_edits(side):
      edit(mjm)
    return mjm

  def states(self, states: States) -> States:
    """Returns the changed states. A changed field is the same in all worlds."""
    for edit in self.edits:
      if edit.states:
        states = edit.states(states)
    fields = {*self.settings}.union(*(edit.fields for edit in self.edits))
    if not (states.worlds and fields & states.worlds.edits.keys()):
      return states
    kept = {k: v for k, v in states.worlds.edits.items() if k not in fields}
    return States(states.parts, dataclasses.replace(states.worlds, edits=kept))

  def on(self, mjm: mujoco.MjModel) -> tuple[Setting, ...]:
    """Returns each setting, with the value that it replaces in a model."""
    changed = Change(self.settings).model(mjm)
    return tuple(
      Setting(name, current(mjm, name), current(changed, name))
      if name.startswith(('opt.', 'flag.'))
      else Setting(name, None, text)
      for name, text in self.settings.items()
    )

  def paste(self, mjm: mujoco.MjModel, style: Style) -> tuple[str, ...]:
    """Returns the lines that make the settings, in a style such as `mjcf`."""
    return tuple(style(self.on(mjm)))


def mjcf(settings: Sequence[Setting]) -> Iterator[str]:
  """Yields lines that override a model's settings at the end of its MJCF."""
  options, flags = (
    ''.join(
      f' {name.removeprefix(prefix)}="{after}"'
      for name, _, after in settings
      if name.startswith(prefix)
    )
    for prefix in ('opt.', 'flag.')
  )
  if flags:
    yield from (f'<option{options}>', f'  <flag{flags}/>', '</option>')
  elif options:
    yield f'<option{options}/>'
  for name, _, after in settings:
    if '.' not in name:
      # no single line of MJCF overrides an attribute that elements set
      # themselves
      element, _, attribute = name.partition('_')
      yield (
        f'<!-- set {attribute}="{after}" on every {element} and in every '
        'default -->'
      )


def python(settings: Sequence[Setting], model: str = 'model') -> Iterator[str]:
  """Yields lines that change the MjModel with the given name."""
  for name, _, after in settings:
    if name in _CHOICES:
      enum = _CHOICES[name]
      member = enum(_member(name, after, _members(enum))).name
      yield f'{model}.{name} = mujoco.{enum.__name__}.{member}'
    elif name.startswith('flag.'):
      field, bit = _flag(name)
      operator = '|= ' if _sets_bit(field, after) else '&= ~'
      member = f'mujoco.{type(bit).__name__}.{bit.name}'
      yield f'{model}.{field} {operator}int({member})'
    elif not name.startswith(PREFIX):
      numbers = _words(after)
      value = numbers[0] if len(numbers) == 1 else f'[{", ".join(numbers)}]'
      target = name if name.startswith('opt.') else f'{name}[:]'
      if len(numbers) > 1 and not name.startswith('opt.'):
        target = f'{name}.flat'  # which repeats one element's numbers for all
      yield f'{model}.{target} = {value}'
  if any('.' not in each.name for each in settings):
    yield f'mujoco.mj_setConst({model}, mujoco.MjData({model}))'


def flags(settings: Sequence[Setting]) -> Iterator[str]:
  """Yields the settings as flags of our own command line."""
  for name, _, after in settings:
    yield f'--override={name}={",".join(_words(after))}'


def backend_style(option_line: Callable[[str, str], str]) -> Style:
  """Returns the style of a backend's own options, given its `option_line`."""
  return lambda settings: (
    option_line(name.removeprefix(PREFIX), after)
    for name, _, after in settings
    if name.startswith(PREFIX)
  )


def split(override: str) -> tuple[str, str]:
  name, equals, text = (part.strip() for part in override.partition('='))
  if not (name and equals and text):
    raise errors.InputError(f'override {override!r} is not NAME=VALUE')
  return name, text


def current(mjm: mujoco.MjModel, name: str) -> str:
  """Returns a model's value of a setting, as MJCF spells it."""
  if name.startswith('flag.'):
    field, bit = _flag(name)
    is_set = bool(parameters.get(mjm, field) & int(bit))
    return 'enable' if is_set == _sets_bit(field, 'enable') else 'disable'
  value = parameters.get(mjm, name)
  if name in _CHOICES:
    word = _CHOICES[name](int(value)).name.split('_', 1)[1]
    return _SPELLED.get(word, word.lower())
  numbers = np.ravel(value) if name.startswith('opt.') else np.unique(value)
  return ' '.join(repr(each).removesuffix('.0') for each in numbers.tolist())


def _set(mjm: mujoco.MjModel, name: str, text: str) -> None:
  if name.startswith('flag.'):
    word = ('disable', 'enable')[
      _member(name, text, {'disable': 0, 'enable': 1})
    ]
    field, bit = _flag(name)
    others = parameters.get(mjm, field) & ~int(bit)
    bits = others | int(bit) if _sets_bit(field, word) else others
    parameters.put(mjm, field, bits)
  elif name in _CHOICES:
    parameters.put(mjm, name, _member(name, text, _members(_CHOICES[name])))
  elif name in _BITS:
    parameters.put(mjm, name, _bits(name, text))
  else:
    _set_numbers(mjm, name, text)


def _members(enum: Any) -> dict[str, int]:
  items = enum.__members__.items()
  return {k.split('_', 1)[1].lower(): int(v) for k, v in items if '_' in k}


def _member(name: str, text: str, members: dict[str, int]) -> int:
  if text.isdecimal() and int(text) in members.values():
    return int(text)
  word = re.sub(r'^mj[a-z]+_', '', text.strip().lower())
  if word not in members:
    raise errors.unknown(name, text, members)
  return members[word]


def _bits(name: str, text: str) -> int:
  members = _members(_BITS[name])
  if text.isdecimal() and not int(text) & ~sum(members.values()):
    return int(text)
  return sum({_member(name, word, members) for word in text.split('|')})


def _flag(name: str) -> tuple[str, Any]:
  """Returns the option that holds a flag, and the flag's bit."""
  flag = name.removeprefix('flag.')
  for field, enum in _BITS.items():
    if bit := _members(enum).get(flag):
      return field, enum(bit)
  valid = [flag for enum in _BITS.values() for flag in _members(enum)]
  raise errors.unknown('flag', flag, valid)


def _sets_bit(field: str, word: str) -> bool:
  return field == f'opt.{word}flags'


def _words(text: str) -> list[str]:
  return re.split(r'[\s,]+', text.strip('[]() '))


def _set_numbers(mjm: mujoco.MjModel, name: str, text: str) -> None:
  # integer arrays hold the model's structure, which must stay consistent
  valid = {
    key: np.asarray(value)
    for key, value in parameters.of(mjm).items()
    if key.startswith('opt.') or np.asarray(value).dtype == float
  }
  if name not in valid:
    raise errors.unknown('override', name, valid)
  now = valid[name]
  try:
    values = np.array(_words(text), float)
    if values.size == now.size:  # every element's own
      values = values.reshape(now.shape)
    values = np.broadcast_to(values, now.shape or (1,))
  except ValueError:
    count = now.shape[-1] if now.shape else 1
    message = f'override {name}={text}: expected {count} number(s)'
    raise errors.InputError(message) from None
  if problem := _problem(name, values, whole=now.dtype.kind == 'i'):
    raise errors.InputError(f'override {name}={text}: {problem}')
  parameters.put(mjm, name, values.reshape(now.shape))
  if '.' not in name:
    mujoco.mj_setConst(mjm, mujoco.MjData(mjm))


def _problem(name: str, values: np.ndarray, whole: bool) -> str | None:
  if not np.isfinite(values).all():
    return 'must be finite'
  if whole and (values[0] % 1 or not 0 <= values[0] < 2**31):
    return 'must be a whole number, 0 or more'
  if name in ('opt.timestep', 'opt.impratio') and values[0] <= 0:
    return 'must be positive'
  return None
