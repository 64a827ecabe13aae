"""What a header may call each number of a state."""

from collections.abc import Callable, Iterator, Sequence
import itertools
import re
import unicodedata

import mujoco

from mujoco_parity import errors

Slot = tuple[str, int]  # a part of the state, and an index into it

_OBJ = mujoco.mjtObj
_XYZ = ('x', 'y', 'z')
_QUAT = ('qw', 'qx', 'qy', 'qz')
_SPIN = ('wx', 'wy', 'wz')
# by mjtJoint: free, ball, slide, hinge
_QPOS = (_XYZ + _QUAT, _QUAT, ('',), ('',))
_QVEL = (('vx', 'vy', 'vz') + _SPIN, _SPIN, ('',), ('',))
_SUFFIX = {'qpos': 'pos', 'qvel': 'vel'}
_ACTIONS = ('action', 'u')
_COMMON = ('time', 'qpos', 'qvel', 'act', 'ctrl')

_SECONDS = re.compile(r'(t|(sim|elapsed)?times?)(s|secs?|seconds)?|seconds')
_SKIPPED = re.compile(
  r'index|idx|id|(time)?step|frame|row|sample|unnamed\d+|date(time)?'
  r'|timestamp([mun]?s)?|(t|time)[mun]s|(remark|note|comment|reward)s?'
  r'|episode|done|terminated|truncated'
)
_WITH_UNIT = re.compile(r'(.+?)\s*[(\[]([^()\[\]]*)[)\]]')
# Numbers are never converted, so only MuJoCo's own units may follow a name.
_SI_UNIT = re.compile(
  r'(n[ .*·⋅-]?m?|m|rad(ians?)?|(m|rad)/s(ec)?|v|a|pa|[1-]?|normali[sz]ed)'
)


def _loose(name: str) -> str:
  return re.sub(r'[\W_]', '', unicodedata.normalize('NFKC', name).casefold())


def is_seconds(name: str) -> bool:
  """Returns whether a column or an array of this name is a time in seconds."""
  return bool(_SECONDS.fullmatch(_loose(name)))


def split_unit(name: str) -> tuple[str, str]:
  """Splits `elbow (Nm)` into the name and the unit, which may be empty."""
  match = _WITH_UNIT.fullmatch(unicodedata.normalize('NFKC', name))
  return (match[1], match[2].strip()) if match else (name, '')


# the strictest spelling that matches wins, since names may differ only in case
_SPELLINGS: tuple[Callable[[str], str], ...] = (str, str.casefold, _loose)


def elements(mjm: mujoco.MjModel, part: str, width: int) -> list[str]:
  """Returns a name such as root.qw for each number, or '' if it has none."""
  found = [''] * width
  for obj, index, address, suffixes in _owners(mjm, part):
    if name := mujoco.mj_id2name(mjm, obj, index):
      for offset, suffix in enumerate(suffixes):
        found[address + offset] = f'{name}.{suffix}' if suffix else name
  return found


def _owners(
  mjm: mujoco.MjModel, part: str
) -> Iterator[tuple[mujoco.mjtObj, int, int, Sequence[str]]]:
  """Yields type, index, address and suffixes of the elements in a part."""
  if part == 'qpos':
    for i, kind in enumerate(mjm.jnt_type):
      yield _OBJ.mjOBJ_JOINT, i, mjm.jnt_qposadr[i], _QPOS[kind]
  elif part in ('qvel', 'qacc_warmstart', 'qfrc_applied'):
    for i, kind in enumerate(mjm.jnt_type):
      yield _OBJ.mjOBJ_JOINT, i, mjm.jnt_dofadr[i], _QVEL[kind]
  elif part == 'ctrl':
    address = 0
    for i in range(len(mjm.actuator_trnid)):
      inputs = _inputs(mjm, i)
      yield _OBJ.mjOBJ_ACTUATOR, i, address, inputs
      address += len(inputs)
  elif part == 'act':
    for i, count in enumerate(mjm.actuator_actnum):
      numbers = [str(n) if count > 1 else '' for n in range(count)]
      yield _OBJ.mjOBJ_ACTUATOR, i, mjm.actuator_actadr[i], numbers
  elif part in ('mocap_pos', 'mocap_quat'):
    axes = _XYZ if part == 'mocap_pos' else _QUAT
    for i, mocap in enumerate(mjm.body_mocapid):
      if mocap >= 0:
        yield _OBJ.mjOBJ_BODY, i, mocap * len(axes), axes
  elif part == 'eq_active':
    for i in range(mjm.neq):
      yield _OBJ.mjOBJ_EQUALITY, i, i, ('',)


def _inputs(mjm: mujoco.MjModel, actuator: int) -> list[str]:
  """Returns the suffixes of an actuator's controls; <pid> has several."""
  counts = getattr(mjm, 'actuator_ctrlnum', None)
  if counts is None or counts[actuator] == 1:
    return ['']
  return [
    mujoco.mj_actuatorInputName(mjm, actuator, i) or str(i)
    for i in range(counts[actuator])
  ]


def labels(mjm: mujoco.MjModel, part: str, width: int) -> list[str]:
  """Returns the full name of each number, such as qpos.knee or qpos[3]."""
  if part == 'time':
    return [part]
  return [
    f'{part}.{name}' if name else f'{part}[{i}]'
    for i, name in enumerate(elements(mjm, part, width))
  ]


def _driven_joints(mjm: mujoco.MjModel) -> Iterator[tuple[str, Slot]]:
  """Yields the name of each actuated joint, with each control on it."""
  on_joint = (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)
  for _, i, address, inputs in _owners(mjm, 'ctrl'):
    if mjm.actuator_trntype[i] in map(int, on_joint):
      joint = mjm.joint(mjm.actuator_trnid[i, 0]).name
      for offset in range(len(inputs)):
        yield joint, ('ctrl', address + offset)


class Columns:
  """The names of the columns of some parts of a model's state."""

  def __init__(self, mjm: mujoco.MjModel, widths: dict[str, int]) -> None:
    self._labels = {p: labels(mjm, p, width) for p, width in widths.items()}
    full, short, numbered, other = [], [], [], []
    for part, width in widths.items():
      for i, name in enumerate(elements(mjm, part, width)):
        slot = (part, i)
        numbered.append((f'{part}[{i}]', slot))
        if not name:
          continue
        full.append((f'{part}.{name}', slot))
        other.append((f'{name}.{part}', slot))
        if part in _SUFFIX:
          other.append((f'{name}.{_SUFFIX[part]}', slot))
        short.append((name, slot))
    # an actuator often has its joint's name, which alone means the position
    tiers = [full]
    for part in ('qpos', 'qvel', 'ctrl'):
      tiers.append([pair for pair in short if pair[1][0] == part])
    tiers += [numbered, other]
    if list(widths) == ['ctrl']:
      tiers.append(list(_driven_joints(mjm)))
      tiers.append([(f'{n}_{s[1]}', s) for _, s in numbered for n in _ACTIONS])
    self._indexes = [
      (spell, _index(tier, spell)) for spell in _SPELLINGS for tier in tiers
    ]

  def knows(self, name: str) -> bool:
    """Returns whether a header may hold this name."""
    key = _loose(name)
    extra = _SECONDS.fullmatch(key) or _SKIPPED.fullmatch(key)
    return bool(extra or self._find(name) or self._find(split_unit(name)[0]))

  def mentioned(self, text: str) -> list[Slot]:
    """Returns the columns that a text mentions, in order and each once."""
    words = re.findall(r'\w[\w./-]*', text)
    found = (self._find(word) for word in words if not word.isdigit())
    return list(dict.fromkeys(slots[0] for slots in found if slots))

  def out_of_order(self, text: str) -> tuple[str, str] | None:
    """Returns two columns that a text mentions in the wrong order, if any."""
    for first, second in itertools.pairwise(self.mentioned(text)):
      if first[0] == second[0] and first > second:
        return self._label(first), self._label(second)
    return None

  def _find(self, name: str) -> list[Slot]:
    for spell, index in self._indexes:
      if slots := index.get(spell(name)):
        return slots
    return []

  def _label(self, slot: Slot) -> str:
    return self._labels[slot[0]][slot[1]]

  def _slot(self, name: str) -> Slot | None:
    """Returns where a column goes, or None for one that is no input."""
    bare, unit = split_unit(name)
    slots = self._find(name)
    if not slots and (slots := self._find(bare)):
      if not _SI_UNIT.fullmatch(unit.casefold()):
        raise errors.InputError(
          f'column {name!r} is in {unit!r}, and nothing is converted; give it '
          "in the model's own units, such as rad, m or Nm"
        )
    if len(slots) > 1:
      options = ' or '.join(map(self._label, slots))
      raise errors.InputError(f'column {name!r} could mean {options}')
    if slots:
      return slots[0]
    if 'time' in self._labels and is_seconds(name):
      return ('time', 0)
    if name and not self.knows(name):
      raise self._unknown(name)
    return None

  def _unknown(self, name: str) -> errors.InputError:
    # numbered forces and the like would crowd out the names that people use
    parts = [p for p in self._labels if p in _COMMON or name.startswith(p)]
    valid = [label for part in parts for label in self._labels[part]]
    return errors.unknown('column', name, valid)

  def match(self, header: Sequence[str]) -> dict[str, list[int]]:
    """Returns the columns of each part. A part must be complete or absent."""
    found: dict[Slot, int] = {}
    for column, name in enumerate(header):
      if (slot := self._slot(name)) is None:
        continue
      if slot in found:
        raise errors.InputError(
          f'columns {found[slot] + 1} ({header[found[slot]]!r}) and '
          f'{column + 1} ({name!r}) both mean {self._label(slot)}'
        )
      found[slot] = column
    given = {part for part, _ in found}
    if not given - {'time'}:
      given.add('qpos' if 'qpos' in self._labels else 'ctrl')
    slots = {
      part: [(part, i) for i in range(len(names))]
      for part, names in self._labels.items()
      if part in given
    }
    missing = [s for part in slots.values() for s in part if s not in found]
    if missing:
      listed = ', '.join(map(self._label, missing[:40]))
      more = f' and {len(missing) - 40} more' if len(missing) > 40 else ''
      raise errors.InputError(f'missing columns: {listed}{more}')
    return {part: [found[s] for s in each] for part, each in slots.items()}


def _index(
  pairs: Sequence[tuple[str, Slot]], spell: Callable[[str], str]
) -> dict[str, list[Slot]]:
  index: dict[str, list[Slot]] = {}
  for name, slot in pairs:
    if key := spell(name):
      index.setdefault(key, []).append(slot)
  return index
