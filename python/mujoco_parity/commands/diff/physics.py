"""Lists how the compiled physics of two models differ."""

from collections.abc import Callable, Iterator, Sequence
import re
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.commands.diff import contacts
from mujoco_parity.commands.diff import differences
from mujoco_parity.commands.diff import frames
from mujoco_parity.commands.diff import geometry
from mujoco_parity.commands.diff import matching
from mujoco_parity.commands.diff.differences import both
from mujoco_parity.commands.diff.differences import Difference
from mujoco_parity.commands.diff.differences import Edit
from mujoco_parity.core import change
from mujoco_parity.core import names
from mujoco_parity.core import parameters

_PREFIXES = {
  'joint': ('jnt_', 'dof_'),
  'tendon': ('tendon_',),
  'actuator': ('actuator_',),
  'equality': ('eq_',),
  'sensor': ('sensor_',),
  'flex': ('flex_',),
}
# Every array with one of those prefixes is compared, so that none of a newer
# MuJoCo is missed; but for addresses, looks, what the compiler derives, and
# what depends on frames and is compared in the world's.
_NOT_COMPARED = re.compile(
  r'.*(id|adr|num|invweight0|length0|acc0|_group|_user|_rgba|_width|_M0|'
  r'_plugin|_needstage|_datatype|_noise|limited)|jnt_pos|jnt_axis|dof_length|'
  r'eq_data|eq_objtype|flex_(?!(friction|sol|margin|gap|radius|damping|con|'
  r'priority|edge(stiffness|damping|equality)|selfcollide|dim)).*'
)
# a field has no effect unless this other one is set
_NEEDS = {
  'jnt_solref': 'jnt_limited',
  'jnt_solimp': 'jnt_limited',
  'jnt_margin': 'jnt_limited',
  'dof_solref': 'dof_frictionloss',
  'dof_solimp': 'dof_frictionloss',
  'tendon_solref_lim': 'tendon_limited',
  'tendon_solimp_lim': 'tendon_limited',
  'tendon_margin': 'tendon_limited',
  'tendon_solref_fri': 'tendon_frictionloss',
  'tendon_solimp_fri': 'tendon_frictionloss',
  'tendon_lengthspring': 'tendon_stiffness',
  'actuator_biasprm': 'actuator_biastype',
  'actuator_dynprm': 'actuator_dyntype',
}
# Of each group, the first that differs stands for the rest: a servo's kp is in
# both its gain and its bias.
_TOGETHER = (
  (
    'actuator_gaintype',
    'actuator_biastype',
    'actuator_gainprm',
    'actuator_biasprm',
  ),
  ('actuator_dyntype', 'actuator_dynprm'),
  ('sensor_type', 'sensor_dim', 'sensor_objtype', 'sensor_reftype'),
)
_GEARED = {
  f'actuator_{n}' for n in ('gear', 'gainprm', 'biasprm', 'forcerange')
}
# these change what is computed on the side, or how fast, and not the motion
_IDLE_OPTIONS = re.compile(
  r'opt\.(jacobian|(dis|en)ableflags)|flag\.(energy|fwdinv|invdiscrete|midphase)'
)


def rows(mjm: mujoco.MjModel, field: str, index: int) -> list[int]:
  """Returns the rows of an array that belong to one element."""
  if field.startswith('dof_'):
    return np.flatnonzero(mjm.dof_jntid == index).tolist()
  if field.startswith('actuator_'):
    length = len(getattr(mjm, field))
    if field in ('actuator_ctrlrange', 'actuator_ctrllimited'):
      if length == mjm.nu:
        return list(frames.controls(mjm, index))
    elif length != matching.count(mjm, 'actuator'):
      start = mjm.actuator_outadr[index]
      return list(range(start, start + mjm.actuator_outnum[index]))
  return [index]


def effective(mjm: mujoco.MjModel, field: str, index: int) -> np.ndarray:
  """Returns an element's values; a range that is not in force has no ends."""
  values = getattr(mjm, field)[rows(mjm, field, index)]
  switch = field.removesuffix('range') + 'limited'
  if field.endswith('range') and hasattr(mjm, switch):
    limited = getattr(mjm, switch)[rows(mjm, switch, index)]
    return np.where(limited[:, None], values, [-np.inf, np.inf])
  return values


def is_linear(mjm: mujoco.MjModel, actuator: int) -> bool:
  """Whether an actuator is a motor or a servo on a hinge or a slide."""
  (kind, joint), *_ = matching.targets(mjm, 'actuator', actuator)
  return (
    kind == 'joint'
    and matching.is_scalar(mjm, joint)
    and mjm.actuator_gaintype[actuator] == int(mujoco.mjtGain.mjGAIN_FIXED)
    and mjm.actuator_biastype[actuator] <= int(mujoco.mjtBias.mjBIAS_AFFINE)
    and not mjm.actuator_dyntype[actuator]
  )


def law(mjm: mujoco.MjModel, actuator: int) -> np.ndarray:
  """Returns a linear actuator's force on its joint.

  That is the factors of ctrl, 1, qpos and qvel, and then the force's limits.
  """
  gear = effective(mjm, 'actuator_gear', actuator)[0, 0]
  gain = effective(mjm, 'actuator_gainprm', actuator)[0, 0]
  bias = effective(mjm, 'actuator_biasprm', actuator)[0, :3]
  bias = bias * bool(mjm.actuator_biastype[actuator]) * [1, gear, gear]
  limits = effective(mjm, 'actuator_forcerange', actuator)[0]
  return np.array([gain * gear, *bias * gear, *np.sort(limits * (gear or 1))])


class Comparison:
  """Two models, and how they differ.

  Attributes:
    trained: the first model.
    deployed: the second.
    match: the partners of their elements.
    carrier: takes states of DEPLOYED to TRAINED.
    differences: in the physics, and in what sensors and sites measure.
  """

  def __init__(self, trained: mujoco.MjModel, deployed: mujoco.MjModel) -> None:
    self.trained, self.deployed = trained, deployed
    self.match = matching.Matching(trained, deployed)
    self._overlay = frames.Overlay(self.match)
    self.carrier = self._overlay.carrier()
    self._contacts = contacts.Contacts(self.match)
    self.differences = [
      *self._options(),
      *self._mountings(),
      *self._inertias(),
      *self._joints(),
      *self._geoms(),
      *self._contacts.differences(),
      *self._sites(),
      *(each for kind in _PREFIXES for each in self._elements(kind)),
      *self._without_partners(),
    ]

  def _name(self, kind: str, index: int) -> str:
    return names.name(self.trained, kind, index)

  def unmatched(self) -> dict[str, dict[str, list[str]]]:
    """Returns the names of all that has no partner, by model and by kind."""
    found: dict[str, dict[str, list[str]]] = {'trained': {}, 'deployed': {}}
    for kind in names.KINDS:
      for side, alone in zip(found, self.match.alone(kind), strict=True):
        if alone and kind != 'camera':
          mjm = getattr(self, side)
          found[side][kind] = [names.name(mjm, kind, each) for each in alone]
    return found

  def reordered(self) -> list[str]:
    """Returns the kinds of element that a program finds at other indices."""
    return [
      kind
      for kind in ('joint', 'actuator')
      if (order := [b for _, b in sorted(self.match.pairs[kind].items())])
      != sorted(order)
    ]

  def _options(self) -> Iterator[Difference]:
    flags = [
      f'flag.{name.partition("_")[2].lower()}'
      for bits in (mujoco.mjtDisableBit, mujoco.mjtEnableBit)
      for name in bits.__members__
      if '_' in name
    ]
    models = self.trained, self.deployed
    options = [n for n in parameters.of(self.trained) if n.startswith('opt.')]
    idle = self._idle_options()
    for name in (*options, *flags):
      if _IDLE_OPTIONS.fullmatch(name) or name.startswith(idle):
        continue
      ours, theirs = (change.current(mjm, name) for mjm in models)
      values = [parameters.get(mjm, name) for mjm in models]
      if ours == theirs or (
        name in options and geometry.same(values[0], values[1], 0)
      ):
        continue
      text = f'{ours} in training, {theirs} deployed'
      if np.asarray(values[0]).dtype == float:
        text = both(*values)
      mends = [Edit(name, (), ours)]
      yield Difference(name, 'option', text, mends, None, *values)

  def _idle_options(self) -> tuple[str, ...]:
    """Returns how the options begin that neither model has any use for."""

    def unused(test: Callable[[mujoco.MjModel], Any]) -> bool:
      return not (test(self.trained) or test(self.deployed))

    bits, sensor = mujoco.mjtEnableBit, mujoco.mjtSensor.mjSENS_MAGNETOMETER
    uses = {
      'opt.o_': lambda m: m.opt.enableflags & int(bits.mjENBL_OVERRIDE),
      'opt.sleep_': lambda m: m.opt.enableflags & int(bits.mjENBL_SLEEP),
      'opt.noslip_tolerance': lambda m: m.opt.noslip_iterations,
      'opt.wind': lambda m: m.opt.density or m.opt.viscosity,
      'opt.magnetic': lambda m: int(sensor) in m.sensor_type,
      'opt.ccd_': lambda _: self._contacts.need_convex_search(),
      'opt.sdf_': lambda m: int(mujoco.mjtGeom.mjGEOM_SDF) in m.geom_type,
    }
    return tuple(name for name, test in uses.items() if unused(test))

  def _placed(
    self, kind: str, partner: int, frame: np.ndarray, parent: int
  ) -> list[Edit]:
    """Returns the edits that put an element of DEPLOYED at a world's pose."""
    local = np.linalg.inv(self.match.deployed.frame('body', parent)) @ frame
    prefix, kind = (
      ('body_i', 'body') if kind == 'inertial' else (f'{kind}_', kind)
    )
    values = {'pos': local[:3, 3], 'quat': geometry.quaternion(local)}
    return [
      Edit(prefix + name, [partner], value, kind, partner)
      for name, value in values.items()
      if np.abs(getattr(self.deployed, prefix + name)[partner] - value).max()
      > 1e-9
    ]

  def _misplaced(
    self, kind: str, ours: np.ndarray, theirs: np.ndarray
  ) -> tuple[str, str]:
    """Returns the field and the words for two frames that should be one."""
    turn = geometry.angle(np.linalg.inv(ours) @ theirs)
    shift = float(np.linalg.norm(theirs[:3, 3] - ours[:3, 3]))
    said = (
      [f'moved by {1000 * shift:.3g} mm'] if shift > self._overlay.near else []
    )
    if frames.same_axes(ours[:3, :3], theirs[:3, :3]):
      return f'{kind}_pos', f'it is moved by {1000 * shift:.3g} mm'
    said.insert(0, f'turned by {np.degrees(turn):.3g} degrees')
    return f'{kind}_quat', f'it is {" and ".join(said)}'

  def _mountings(self) -> Iterator[Difference]:
    ours, theirs = self.match.sides
    motions = self._overlay.motions
    for body, partner in sorted(self.match.pairs['body'].items()):
      above = motions[self.trained.body_parentid[body]]
      if not geometry.same(
        self.trained.body_gravcomp[body], self.deployed.body_gravcomp[partner]
      ):
        yield self._plain('body', body, partner, ['body_gravcomp'])
      if motions[body] is above or self._overlay.floats(body):
        continue
      for joint in np.flatnonzero(self.trained.jnt_bodyid == body).tolist():
        if zero := self._zero(joint):
          yield zero
          break
      else:
        frame = ours.frame('body', body)
        error = above @ np.linalg.inv(motions[body])
        field, text = self._misplaced('body', frame, error @ frame)
        wanted = np.linalg.inv(above) @ motions[body]
        parent = self.deployed.body_parentid[partner]
        mends = self._placed(
          'body', partner, wanted @ theirs.frame('body', partner), parent
        )
        yield Difference(field, self._name('body', body), text, mends)

  def _zero(self, joint: int) -> Difference | None:
    """Returns how a joint's `ref` differs, if it does."""
    partner = self.match.pairs['joint'].get(joint)
    if partner is None or not matching.is_scalar(self.trained, joint):
      return None
    row = self.trained.jnt_qposadr[joint]
    other = self.deployed.jnt_qposadr[partner]
    ours, theirs = self.trained.qpos0[row], self.deployed.qpos0[other]
    if geometry.same(ours, theirs):
      return None
    mends = [Edit('qpos0', [other], ours, 'joint', partner)]
    name, text = self._name('joint', joint), both(ours, theirs)
    return Difference('qpos0', name, text, mends, None, ours, theirs, [row])

  def _inertias(self) -> Iterator[Difference]:
    """Compares each rigid link as a whole, and then finds the body to blame."""
    ours, theirs = self.match.sides
    pairs, overlay = self.match.pairs['body'], self._overlay
    for link in np.unique(ours.links[ours.links > 0]).tolist():
      other = self.match.link_of(link)
      if not other:
        continue
      members = np.flatnonzero(ours.links == link).tolist()
      partners = np.flatnonzero(theirs.links == other).tolist()
      if not overlay.inertial_errors(members, partners, overlay.motions[link]):
        continue
      # bodies without a partner count with the first of their link
      apart = [b for b in members[1:] if b in pairs]
      groups = [([body], [pairs[body]]) for body in apart]
      taken = {pairs[b] for b in pairs if b != link}
      rest = [b for b in partners if b not in taken]
      groups.insert(0, ([b for b in members if b not in apart], rest))
      for first, second in groups:
        if second and (found := self._inertia(first, second)):
          yield found

  def _inertia(self, ours: list[int], theirs: list[int]) -> Difference | None:
    body, motion = ours[0], self._overlay.motions[ours[0]]
    fields = self._overlay.inertial_errors(ours, theirs, motion)
    if not fields:
      return None
    mass, centre, inertia = self.match.trained.inertial(ours)
    other, middle, spread = self.match.deployed.inertial(theirs)
    local = np.linalg.inv(self.match.trained.frame('body', body))
    moments, axes = np.linalg.eigh(inertia)
    axes[:, 0] *= np.linalg.det(axes)
    values: dict[str, tuple[Any, Any]] = {
      'body_mass': (mass, other),
      'body_ipos': (
        geometry.moved(local, centre),
        geometry.moved(local @ motion, middle),
      ),
      'body_inertia': (moments, np.linalg.eigvalsh(spread)),
    }
    text = both(*values[fields[0]])
    if fields == ['body_inertia'] and np.allclose(*values[fields[0]], 1e-3, 0):
      fields, text = ['body_iquat'], 'the axes of its inertia are turned'
      values['body_iquat'] = values['body_inertia']
    if fields[1:]:
      text += f'; {" and ".join(fields[1:])} too'
    first, mends = theirs[0], []
    for each in theirs:
      mends.append(
        Edit('body_mass', [each], mass * (each == first), 'body', each)
      )
    if fields != ['body_mass'] or len(theirs) > 1:
      for each in theirs:
        new = moments * (each == first)
        mends.append(Edit('body_inertia', [each], new, 'body', each))
      frame = np.linalg.inv(motion) @ geometry.pose(axes, centre)
      mends += self._placed('inertial', first, frame, first)
    return Difference(
      fields[0],
      self._name('body', body),
      text,
      mends,
      None,
      *values[fields[0]],
      rows=ours if len(ours) == 1 else (),
      also=[(name, values[name][1]) for name in fields[1:]],
    )

  def _joints(self) -> Iterator[Difference]:
    ours, theirs = self.match.sides
    pairs = self.match.pairs['joint']
    for joint, partner in sorted(pairs.items()):
      name = self._name('joint', joint)
      motion = self._overlay.motions[self.trained.jnt_bodyid[joint]]
      here = np.linalg.inv(ours.frame('body', self.trained.jnt_bodyid[joint]))
      there = theirs.frame('body', self.deployed.jnt_bodyid[partner])
      to_theirs = np.linalg.inv(motion @ there)
      for field in self._overlay.joint_errors(joint, motion):
        # as a point or as a direction
        part, last = ('xanchor', 1) if field == 'jnt_pos' else ('xaxis', 0)
        first = np.append(getattr(ours.mjd, part)[joint], last)
        second = motion @ np.append(getattr(theirs.mjd, part)[partner], last)
        values = (here @ first)[:3], (here @ second)[:3]
        mend = Edit(field, [partner], (to_theirs @ first)[:3], 'joint', partner)
        flipped = not last and frames.same_axes(values[0], -values[1])
        relation = 'sign' if flipped else None
        yield Difference(field, name, both(*values), [mend], relation, *values)
      before = _before(self.trained, joint, pairs)
      others = _before(self.deployed, partner, set(pairs.values()))
      if {pairs[each] for each in before} != others:
        text = 'it follows other joints in the kinematic tree'
        yield Difference('body_parentid', name, text)
      if (spring := self._spring(joint, partner)) is not None:
        yield spring

  def _spring(self, joint: int, partner: int) -> Difference | None:
    """Compares where a joint's spring is at rest."""
    first, second = self.trained, self.deployed
    if not (
      matching.is_scalar(first, joint)
      and first.jnt_stiffness[joint]
      and second.jnt_stiffness[partner]
    ):
      return None
    row, other = first.jnt_qposadr[joint], second.jnt_qposadr[partner]
    values = first.qpos_spring[row], second.qpos_spring[other]
    if geometry.same(*values):
      return None
    mends = [Edit('qpos_spring', [other], values[0])]
    name = self._name('joint', joint)
    return Difference(
      'qpos_spring', name, both(*values), mends, None, *values, [row]
    )

  def _used(self, mjm: mujoco.MjModel, kind: str, *users: str) -> set[int]:
    return {
      index
      for user in users
      for each in range(matching.count(mjm, user))
      for target, index in matching.targets(mjm, user, each)
      if target == kind
    }

  def _on_other_link(self, kind: str, index: int, partner: int) -> bool:
    body = getattr(self.trained, f'{kind}_bodyid')[index]
    other = getattr(self.deployed, f'{kind}_bodyid')[partner]
    pairs = self.match.pairs['body']
    links = self.match.deployed.links
    if body in pairs:
      return links[pairs[body]] != links[other]
    return self.match.link_of(body) not in (None, links[other])

  def _geoms(self) -> Iterator[Difference]:
    ours, theirs = self.match.sides
    first, second = self.trained, self.deployed
    touching, used = (
      self._contacts.touching,
      self._used(first, 'geom', 'tendon'),
    )
    for geom, partner in sorted(self.match.pairs['geom'].items()):
      name = self._name('geom', geom)
      for field in ('geom_fluid', 'geom_surfacevel'):
        if hasattr(first, field) and not geometry.same(
          getattr(first, field)[geom], getattr(second, field)[partner]
        ):
          yield self._plain('geom', geom, partner, [field])
      collides = geom in touching[0] and partner in touching[1]
      if not (collides or geom in used or first.geom_fluid[geom, 0]):
        continue
      motion = self._overlay.motions[first.geom_bodyid[geom]]
      if self._on_other_link('geom', geom, partner):
        yield Difference('geom_bodyid', name, 'it is on another body')
      elif not self._overlay.same_surface(geom, motion):
        yield self._shape(geom, partner, motion)

  def _shape(self, geom: int, partner: int, motion: np.ndarray) -> Difference:
    ours, theirs = self.match.sides
    first, second = self.trained, self.deployed
    frame, name = ours.frame('geom', geom), self._name('geom', geom)
    types = [
      mujoco.mjtGeom(kind).name.partition('_')[2].lower()
      for kind in (first.geom_type[geom], second.geom_type[partner])
    ]
    wanted = np.linalg.inv(motion) @ frame
    mends = self._placed('geom', partner, wanted, second.geom_bodyid[partner])
    mends += [
      Edit(field, [partner], value, 'geom', partner)
      for field in ('geom_type', 'geom_size', 'geom_rbound', 'geom_aabb')
      if np.any(
        (value := getattr(first, field)[geom])
        != getattr(second, field)[partner]
      )
    ]
    if types[0] in ('mesh', 'hfield', 'sdf'):
      mends = []  # DEPLOYED does not have its data
    if types[0] != types[1]:
      text = f'{types[0]} in training, {types[1]} deployed'
      return Difference('geom_type', name, text, mends)
    if not geometry.same(
      ours.size(geom), theirs.size(partner), self._overlay.near
    ):
      sizes = first.geom_size[geom], second.geom_size[partner]
      text = f'it is another {types[0]}' if not mends else both(*sizes)
      return Difference('geom_size', name, text, mends, None, *sizes, [geom])
    other = motion @ theirs.frame('geom', partner)
    shift = geometry.pose(np.eye(3), frame[:3, 3] - other[:3, 3])
    if self._overlay.same_surface(geom, shift @ motion):
      other[:3, :3] = frame[:3, :3]
    field, text = self._misplaced('geom', frame, other)
    return Difference(field, name, text, mends)

  def _sites(self) -> Iterator[Difference]:
    """A named site may be read by any program, as the frame of an IMU is."""
    ours, theirs = self.match.sides
    acting = self._used(self.trained, 'site', 'tendon', 'actuator', 'equality')
    sensed = self._used(self.trained, 'site', 'sensor')
    for site, partner in sorted(self.match.pairs['site'].items()):
      name = matching.given_name(self.trained, 'site', site)
      other = matching.given_name(self.deployed, 'site', partner)
      named = name and other and (name.endswith(other) or other.endswith(name))
      if not (named or site in acting | sensed):
        continue
      motion = self._overlay.motions[self.trained.site_bodyid[site]]
      frames_ = ours.frame('site', site), motion @ theirs.frame('site', partner)
      name, is_read = self._name('site', site), site not in acting
      if self._on_other_link('site', site, partner):
        text = 'it is on another body'
        yield Difference('site_bodyid', name, text, is_read=is_read)
      elif not self._overlay.same_frame(*frames_):
        field, text = self._misplaced('site', *frames_)
        wanted = np.linalg.inv(motion) @ frames_[0]
        parent = self.deployed.site_bodyid[partner]
        mends = self._placed('site', partner, wanted, parent)
        yield Difference(field, name, text, mends, is_read=is_read)
      elif site in self._zones() and not geometry.same(
        self.trained.site_size[site], self.deployed.site_size[partner]
      ):
        yield self._plain('site', site, partner, ['site_size'])

  def _zones(self) -> np.ndarray:
    """Returns the sites within which a sensor feels touch."""
    touch = self.trained.sensor_type == int(mujoco.mjtSensor.mjSENS_TOUCH)
    return self.trained.sensor_objid[touch]

  def _plain(
    self, kind: str, index: int, partner: int, fields: Sequence[str]
  ) -> Difference:
    """Returns a difference in some arrays, by the name of the first."""
    first, second = self.trained, self.deployed
    ours = [effective(first, field, index) for field in fields]
    theirs = [effective(second, field, partner) for field in fields]
    texts = [both(*each) for each in zip(ours, theirs, strict=True)]
    for number, field in enumerate(fields[1:], 1):
      texts[number] = f'{field} {texts[number]}'
    switches = [f.removesuffix('range') + 'limited' for f in fields]
    mends = [
      Edit(name, places, getattr(first, name)[own], kind, partner)
      for name in (*fields, *switches)
      if hasattr(first, name)
      and len(own := rows(first, name, index))
      == len(places := rows(second, name, partner))
    ]
    # these decide how large the model's arrays are
    if re.search(r'jnt_type|dyntype|history|sensor_|eq_type', ' '.join(fields)):
      mends = []
    field = fields[0]
    if np.isinf(ours[0]).any() != np.isinf(theirs[0]).any():
      stored = getattr(first, field)[index], getattr(second, field)[partner]
      field = switches[0] if geometry.same(*stored) else field
    return Difference(
      field,
      self._name(kind, index),
      '; '.join(texts),
      mends,
      None,
      ours[0],
      theirs[0],
      rows(first, fields[0], index),
      list(zip(fields[1:], theirs[1:], strict=True)),
      is_read=kind in ('sensor', 'site'),
    )

  def _elements(self, kind: str) -> Iterator[Difference]:
    fields = [
      name
      for name in dir(self.trained)
      if name.startswith(_PREFIXES[kind]) and not _NOT_COMPARED.fullmatch(name)
    ]
    for index, partner in sorted(self.match.pairs[kind].items()):
      unlike = [f for f in fields if self._differs(f, index, partner)]
      if 'jnt_type' in unlike:
        unlike = ['jnt_type']
      if kind == 'actuator' and self._same_force(index, partner):
        unlike = [field for field in unlike if field not in _GEARED]
      for group in _TOGETHER:
        if together := [field for field in group if field in unlike]:
          unlike = [field for field in unlike if field not in group]
          yield self._plain(kind, index, partner, together)
      yield from (self._plain(kind, index, partner, [each]) for each in unlike)
      if kind not in ('joint', 'flex'):
        yield from self._attachments(kind, index, partner)

  def _differs(self, field: str, index: int, partner: int) -> bool:
    first, second = self.trained, self.deployed
    if (needed := _NEEDS.get(field)) and not (
      effective(first, needed, index).any()
      or effective(second, needed, partner).any()
    ):
      return False
    # a motor or a servo reads neither; its ctrlspec only labels its control
    if field in ('actuator_lengthrange', 'actuator_ctrlspec'):
      if first.actuator_gaintype[index] <= int(mujoco.mjtGain.mjGAIN_AFFINE):
        return False
    ours, theirs = (
      effective(first, field, index),
      effective(second, field, partner),
    )
    if field == 'actuator_gear':
      theirs = self._gear(index, theirs)
    return not (
      np.array_equal(ours, theirs) or geometry.same(ours, theirs, 1e-9)
    )

  def _gear(self, actuator: int, gear: np.ndarray) -> np.ndarray:
    """Returns the gear on a ball or a free joint, in the frame of TRAINED."""
    (kind, joint), *_ = matching.targets(self.trained, 'actuator', actuator)
    own_frame = int(mujoco.mjtTrn.mjTRN_JOINT)
    for _, new, offset in self.carrier.joints:
      if (kind, joint) == ('joint', new) and not (
        matching.is_scalar(self.trained, joint)
        or self.trained.actuator_trntype[actuator] != own_frame
      ):
        turning = (
          slice(3, 6) if matching.is_free(self.trained, joint) else slice(3)
        )
        gear = gear.copy()
        gear[:, turning] = (gear[:, turning] @ offset[:3, :3]).round(9)
        ours = effective(self.trained, 'actuator_gear', actuator)
        near = geometry.DIGITS * np.abs(ours).max()
        return ours if geometry.same(ours, gear, near) else gear
    return gear

  def _same_force(self, actuator: int, partner: int) -> bool:
    return (
      is_linear(self.trained, actuator)
      and is_linear(self.deployed, partner)
      and geometry.same(
        law(self.trained, actuator), law(self.deployed, partner)
      )
    )

  def _attachments(
    self, kind: str, index: int, partner: int
  ) -> Iterator[Difference]:
    """Compares what an element acts on, and where."""
    first, second = self.trained, self.deployed
    name = self._name(kind, index)
    if not self.match.acts_alike(kind, index, partner):
      ours, theirs = (
        ', '.join(
          names.name(mjm, *each) for each in matching.targets(mjm, kind, i)
        )
        for mjm, i in ((first, index), (second, partner))
      )
      field = {
        'actuator': 'actuator_trnid',
        'sensor': 'sensor_objid',
        'tendon': 'wrap_objid',
        'equality': 'eq_obj1id',
      }[kind]
      text = f'it is on {ours} in training, and on {theirs} deployed'
      yield Difference(field, name, text, is_read=kind == 'sensor')
    elif kind == 'tendon':
      values: tuple[Any, Any] = (
        _coefficients(first, index, self.match.pairs['joint']),
        _coefficients(second, partner, None),
      )
      if not geometry.same(*values):
        yield Difference('wrap_prm', name, both(*values), (), None, *values)
    elif kind == 'equality' and first.eq_type[index] == second.eq_type[partner]:
      if not self._same_constraint(index, partner):
        values = first.eq_data[index], second.eq_data[partner]
        in_frames = first.eq_objtype[index] == int(mujoco.mjtObj.mjOBJ_BODY)
        mends = [] if in_frames else [Edit('eq_data', [partner], values[0])]
        yield Difference('eq_data', name, both(*values), mends, None, *values)

  def _same_constraint(self, index: int, partner: int) -> bool:
    first, second = self.trained, self.deployed
    ours, theirs = first.eq_data[index], second.eq_data[partner]
    joined = matching.targets(first, 'equality', index)
    if joined[0][0] != 'body':
      return geometry.same(ours, theirs)
    others = matching.targets(second, 'equality', partner)
    here = [self.match.trained.frame(*each) for each in joined]
    there = [
      self._overlay.motions[body] @ self.match.deployed.frame(*each)
      for (_, body), each in zip(joined, others, strict=True)
    ]
    is_weld = first.eq_type[index] == int(mujoco.mjtEq.mjEQ_WELD)
    # a weld has its anchor in the second body first
    anchors = [slice(3, 6), slice(3)] if is_weld else [slice(3), slice(3, 6)]
    same = all(
      self._overlay.is_near(
        geometry.moved(a, ours[anchor]), geometry.moved(b, theirs[anchor])
      )
      for a, b, anchor in zip(here, there, anchors, strict=True)
    )
    if not (same and is_weld):
      return same
    twists = [
      a[:3, :3] @ geometry.matrices(data[None, 6:10])[0] @ b[:3, :3].T
      for (a, b), data in ((here, ours), (there, theirs))
    ]
    return frames.same_axes(*twists) and geometry.same(ours[10:], theirs[10:])

  def _without_partners(self) -> Iterator[Difference]:
    """Yields the elements that act in one model, and are not in the other."""
    models = self.trained, self.deployed
    for kind in ('joint', 'geom', 'actuator', 'tendon', 'equality', 'flex'):
      for side, alone in enumerate(self.match.alone(kind)):
        for index in alone:
          mjm = models[side]
          if kind == 'geom' and index not in self._contacts.touching[side]:
            continue
          if kind == 'tendon' and not _pulls(mjm, index):
            continue
          edits = _removal(mjm, kind, index)
          name = names.name(mjm, kind, index)
          if side:
            text = 'only the deployed model has it'
            yield Difference(kind, name, text, edits, differences.EXTRA)
          else:
            text, relation = 'only training has it', differences.MISSING
            yield Difference(kind, name, text, (), relation, removal=edits)


def _before(mjm: mujoco.MjModel, joint: int, among: Any) -> set[int]:
  """Returns the nearest of some joints on the way to the world.

  Slides that follow one another commute, so they count as one.
  """
  slide = int(mujoco.mjtJoint.mjJNT_SLIDE)
  found = set[int]()
  skips = mjm.jnt_type[joint] == slide
  while (joint := matching.previous_joint(mjm, joint)) >= 0:
    if joint not in among:
      continue
    if mjm.jnt_type[joint] != slide:
      return found or {joint}
    if not skips:
      found.add(joint)
  return found


def _coefficients(
  mjm: mujoco.MjModel, tendon: int, partners: matching.Pairs | None
) -> list[float]:
  """Returns a tendon's factors, in the order of the joints of DEPLOYED."""
  path = range(mjm.tendon_adr[tendon], mjm.nwrap)[: mjm.tendon_num[tendon]]
  wrap = mujoco.mjtWrap
  if mjm.wrap_type[path[0]] != int(wrap.mjWRAP_JOINT):
    pulley = int(wrap.mjWRAP_PULLEY)
    return [
      mjm.wrap_prm[each] for each in path if mjm.wrap_type[each] == pulley
    ]
  joints = mjm.wrap_objid[path].tolist()
  order = np.argsort([partners[j] for j in joints] if partners else joints)
  return mjm.wrap_prm[path][order].tolist()


def _pulls(mjm: mujoco.MjModel, tendon: int) -> bool:
  fields = ('stiffness', 'damping', 'frictionloss', 'limited', 'armature')
  return any(getattr(mjm, f'tendon_{name}')[tendon] for name in fields)


def _removal(mjm: mujoco.MjModel, kind: str, index: int) -> list[Edit]:
  """Returns the edits after which an element has no effect, if any do."""
  if kind == 'geom' and index in (*mjm.pair_geom1, *mjm.pair_geom2):
    return []
  fields = {
    'geom': ('geom_contype', 'geom_conaffinity'),
    'actuator': ('actuator_gainprm', 'actuator_biasprm'),
    'equality': ('eq_active0',),
    'tendon': ('tendon_stiffness', 'tendon_damping', 'tendon_limited'),
  }.get(kind, ())
  return [Edit(f, rows(mjm, f, index), 0, kind, index) for f in fields]
