"""Compares which geoms can touch, and with what parameters.

MuJoCo mixes the parameters of two geoms by rules that change between releases.
So it is asked: in a copy of the model every geom is a huge sphere, and each
pair that passes the filters then makes a contact.
"""

import collections
from collections.abc import Iterator, Mapping
import copy
import itertools
import math

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.diff import differences
from mujoco_parity.commands.diff import geometry
from mujoco_parity.commands.diff import matching
from mujoco_parity.commands.diff.differences import Difference
from mujoco_parity.commands.diff.differences import Edit
from mujoco_parity.core import names

Pair = tuple[int, int]
Table = dict[Pair, dict[str, np.ndarray]]

_HUGE = 1e4
_BYTES_A_CONTACT = 1024
_OF_A_GEOM = (
  'contype conaffinity priority condim friction solref solimp solmix margin '
  'gap adhesion'
).split()
_OF_A_CONTACT = (
  'dim friction solref solreffriction solimp includemargin adhesion'
).split()
_MASKS = ('geom_contype', 'geom_conaffinity')
_OF_A_PAIR = {'includemargin': ('pair_margin', 'pair_gap')}


def _fields(mjm: mujoco.MjModel) -> list[str]:
  return [f'geom_{n}' for n in _OF_A_GEOM if hasattr(mjm, f'geom_{n}')]


class _Probe:
  """The copy of a model in which everything touches."""

  def __init__(
    self, mjm: mujoco.MjModel, options: mujoco.MjModel, left_out: list[int]
  ) -> None:
    self.mjm = mjm = copy.copy(mjm)
    # options are compared by themselves
    differences.copy_options(options, mjm)
    mjm.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    mjm.geom_type[:] = int(mujoco.mjtGeom.mjGEOM_SPHERE)
    mjm.geom_size[:] = mjm.geom_rbound[:] = _HUGE
    mjm.geom_aabb[:] = 0, 0, 0, _HUGE, _HUGE, _HUGE
    mjm.geom_contype[left_out] = mjm.geom_conaffinity[left_out] = 0
    mjm.flex_contype[:] = mjm.flex_conaffinity[:] = 0
    mjm.body_contype[:] = mjm.body_conaffinity[:] = mjm.body_geomnum > 0
    self._mjd = mujoco.MjData(mjm)
    mujoco.mj_kinematics(mjm, self._mjd)

  def table(self, geom: int | None = None) -> Table:
    """Returns the contact of each pair, or of each that has a given geom."""
    masks = self.mjm.geom_contype, self.mjm.geom_conaffinity
    before = np.array(masks)
    active = np.flatnonzero(before.any(axis=0))
    # the model's arena must hold the contacts of two groups at a time
    size = max(math.isqrt(self.mjm.narena // _BYTES_A_CONTACT) // 2, 1)
    groups = np.array_split(active, max(-(-len(active) // size), 2))
    found: Table = {}
    for chosen in map(np.concatenate, itertools.combinations(groups, 2)):
      for mask, values in zip(masks, before, strict=True):
        mask[:] = 0
        mask[chosen] = values[chosen]
      found |= self._contacts(geom)
    masks[0][:], masks[1][:] = before
    return found

  def _contacts(self, geom: int | None) -> Table:
    mujoco.mj_collision(self.mjm, self._mjd)
    if self._mjd.warning[int(mujoco.mjtWarning.mjWARN_CONTACTFULL)].number:
      raise errors.InconclusiveError(
        "the model's contacts do not fit in its <size memory>"
      )
    contact = self._mjd.contact
    columns = {
      name: np.array(getattr(contact, name), float)
      for name in _OF_A_CONTACT
      if hasattr(contact, name)
    }
    # a contact uses only as many coefficients as it has dimensions
    columns['friction'] *= np.arange(1, 6) < contact.dim[:, None]
    return {
      (min(geoms), max(geoms)): {k: v[row] for k, v in columns.items()}
      for row, geoms in enumerate(contact.geom.tolist())
      if geom is None or geom in geoms
    }

  def table_with(self, geom: int, values: Mapping[str, np.ndarray]) -> Table:
    before = {name: getattr(self.mjm, name)[geom].copy() for name in values}
    for name, value in values.items():
      getattr(self.mjm, name)[geom] = value
    found = self.table(geom)
    for name, value in before.items():
      getattr(self.mjm, name)[geom] = value
    return found


def _unlike(first: Table, second: Table, pair: Pair, other: Pair) -> set[str]:
  """Returns the parameters in which a pair differs between two tables."""
  if pair not in first or other not in second:
    return {'touch'} if pair in first or other in second else set()
  return {
    name
    for name, value in first[pair].items()
    if (value != second[other][name]).any()
    and not geometry.same(value, second[other][name])
  }


class Contacts:
  """The pairs of geoms of two matched models.

  Attributes:
    touching: for each model, the geoms that can touch something.
  """

  def __init__(self, match: matching.Matching) -> None:
    self._match, self._partners = match, match.pairs['geom']
    self._models = match.trained.mjm, match.deployed.mjm
    copies = self._copies()
    self._probes = [
      _Probe(mjm, match.trained.mjm, list(each))
      for mjm, each in zip(self._models, copies, strict=True)
    ]
    self._tables = [probe.table() for probe in self._probes]
    self.touching = [set(itertools.chain(*table)) for table in self._tables]
    for touching, each in zip(self.touching, copies, strict=True):
      touching |= {geom for geom, first in each.items() if first in touching}

  def need_convex_search(self) -> bool:
    """Whether either model may have a pair that has no collider of its own."""
    kinds = mujoco.mjtGeom
    plain = [kinds.mjGEOM_SPHERE, kinds.mjGEOM_CAPSULE]
    for mjm, touching in zip(self._models, self.touching, strict=True):
      types = mjm.geom_type[sorted(touching)]
      types = types[types != int(kinds.mjGEOM_PLANE)]
      others = types[~np.isin(types, list(map(int, plain)))].tolist()
      is_plain = len(types) < 2 or others in ([], [int(kinds.mjGEOM_BOX)])
      if mjm.nflex or not is_plain:
        return True
    return False

  def _copies(self) -> list[dict[int, int]]:
    """Returns the geoms of each model for which an earlier one can stand."""
    back = {theirs: ours for ours, theirs in self._partners.items()}
    listed = [{*mjm.pair_geom1, *mjm.pair_geom2} for mjm in self._models]

    def traits(side: int, geom: int | None) -> object:
      if geom is None:
        return None
      mjm = self._models[side]
      if mjm.body_weldid[mjm.geom_bodyid[geom]] or geom in listed[side]:
        return geom
      values = [getattr(mjm, name)[geom].tobytes() for name in _fields(mjm)]
      return *values, mjm.nexclude and mjm.geom_bodyid[geom]

    firsts: dict[object, tuple[int | None, int | None]] = {}
    found: list[dict[int, int]] = [{}, {}]
    both = [(g, self._partners.get(g)) for g in range(self._models[0].ngeom)]
    extra = [(None, g) for g in range(self._models[1].ngeom) if g not in back]
    for geoms in [*both, *extra]:
      key = traits(0, geoms[0]), traits(1, geoms[1])
      first = firsts.setdefault(key, geoms)
      for side, (geom, other) in enumerate(zip(geoms, first, strict=True)):
        if geom is not None and other is not None and geom != other:
          found[side][geom] = other
    return found

  def _partner(self, pair: Pair) -> Pair:
    first, second = sorted(self._partners[geom] for geom in pair)
    return first, second

  def differences(self) -> Iterator[Difference]:
    """Yields what makes the contacts between geoms with partners differ."""
    back = {theirs: ours for ours, theirs in self._partners.items()}
    pairs = {p for p in self._tables[0] if {*p} <= self._partners.keys()}
    for pair in self._tables[1]:
      if {*pair} <= back.keys():
        first, second = sorted(back[geom] for geom in pair)
        pairs.add((first, second))
    ours_all, theirs_all = self._tables
    differing = {
      pair: unlike
      for pair in sorted(pairs)
      if (unlike := _unlike(ours_all, theirs_all, pair, self._partner(pair)))
    }
    unexplained = {pair: set(each) for pair, each in differing.items()}
    for geom in sorted(set(itertools.chain(*differing))):
      own = {pair: each for pair, each in differing.items() if geom in pair}
      yield from self._of_geom(geom, own, unexplained)
    yield from self._of_pairs({k: v for k, v in unexplained.items() if v})

  def _of_geom(
    self,
    geom: int,
    differing: Mapping[Pair, set[str]],
    unexplained: dict[Pair, set[str]],
  ) -> Iterator[Difference]:
    """Yields the attributes of a geom that a differing contact depends on."""
    (first, second), partner = self._models, self._partners[geom]
    singles = [(name,) for name in _fields(first) if name not in _MASKS]
    for fields in (_MASKS, *singles):
      ours = {name: getattr(first, name)[geom] for name in fields}
      theirs = {name: getattr(second, name)[partner] for name in fields}
      changed = [n for n in fields if not geometry.same(ours[n], theirs[n])]
      if not changed:
        continue
      forth = self._probes[0].table_with(geom, theirs)
      back = self._probes[1].table_with(partner, ours)
      touched = []
      for pair, unlike in differing.items():
        other = self._partner(pair)
        moved = unlike & (
          _unlike(self._tables[0], forth, pair, pair)
          | _unlike(self._tables[1], back, other, other)
        )
        unexplained[pair] -= moved
        if moved:
          touched.append(names.name(first, 'geom', sum(pair) - geom))
      if touched:
        name = changed[0]
        others = f' and {len(touched) - 1} more' if len(touched) > 1 else ''
        yield Difference(
          name,
          names.name(first, 'geom', geom),
          f'{differences.both(ours[name], theirs[name])}, which changes its '
          f'contacts with {touched[0]}{others}',
          [Edit(n, [partner], ours[n], 'geom', partner) for n in changed],
          trained=ours[name],
          deployed=theirs[name],
          rows=[geom],
        )

  def _of_pairs(self, left: Mapping[Pair, set[str]]) -> Iterator[Difference]:
    """Yields what <pair> and <exclude> make of the contacts."""
    first, second = self._models
    excluded = collections.defaultdict(list)
    for pair, unlike in left.items():
      other = self._partner(pair)
      label = '|'.join(names.name(first, 'geom', geom) for geom in pair)
      ours, theirs = _listed(first, pair), _listed(second, other)
      if ours and (given := mujoco.mj_id2name(first, _PAIR, ours[0])):
        label = given
      if 'touch' in unlike:
        in_training = pair in self._tables[0]
        if ours or theirs:
          yield _one_sided('pair', label, in_training)
        else:
          bodies = sorted(first.geom_bodyid[list(pair)].tolist())
          excluded[*bodies, in_training].append(pair)
        continue
      for name in sorted(unlike):
        trained = self._tables[0][pair][name]
        deployed = self._tables[1][other][name]
        fields = _OF_A_PAIR.get(name, (f'pair_{name}',))
        mends = []
        if ours and theirs:
          mends = [Edit(f, theirs, getattr(first, f)[ours]) for f in fields]
          trained = getattr(first, fields[0])[ours[0]]
          deployed = getattr(second, fields[0])[theirs[0]]
        elif theirs and name not in _OF_A_PAIR:
          mends = [Edit(fields[0], theirs, trained)]
        elif name not in _OF_A_PAIR:
          mends = self._through_geoms(other, name, trained)
        text = differences.both(trained, deployed)
        yield Difference(
          fields[0], label, text, mends, None, trained, deployed, ours
        )
    for *bodies, in_training in excluded:
      label = '|'.join(names.name(first, 'body', body) for body in bodies)
      yield _one_sided('exclude', label, in_training)

  def _through_geoms(
    self, pair: Pair, name: str, value: np.ndarray
  ) -> list[Edit]:
    """Returns edits by which two geoms mix to what a <pair> has in training."""
    field = 'geom_condim' if name == 'dim' else f'geom_{name}'
    if not hasattr(self._models[1], field):
      return []
    value = value[[0, 2, 3]] if name == 'friction' else value
    return [Edit(field, [geom], value, 'geom', geom) for geom in pair]


_PAIR = mujoco.mjtObj.mjOBJ_PAIR


def _listed(mjm: mujoco.MjModel, pair: Pair) -> list[int]:
  """Returns the <pair> that a model has for two geoms, if it has one."""
  geoms = np.sort([mjm.pair_geom1, mjm.pair_geom2], axis=0).T
  return np.flatnonzero((geoms == pair).all(axis=1))[:1].tolist()


def _one_sided(field: str, label: str, in_training: bool) -> Difference:
  where = 'in training' if in_training else 'when deployed'
  is_missing = in_training == (field == 'pair')
  relation = differences.MISSING if is_missing else differences.EXTRA
  return Difference(field, label, f'they collide only {where}', (), relation)
