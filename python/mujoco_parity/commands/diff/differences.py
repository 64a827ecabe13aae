"""A difference between two models, and the edits that take it away."""

from collections.abc import Iterable, Iterator, Sequence
import copy
import dataclasses
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mujoco_parity.commands.diff import matching
from mujoco_parity.core import change
from mujoco_parity.core import names
from mujoco_parity.core import parameters

MISSING, EXTRA = 'missing', 'extra'  # in DEPLOYED

# The compiler derives other arrays from these, so a user sets them in the file.
_IN_THE_FILE = frozenset(
  'body_pos body_quat body_ipos body_iquat geom_pos geom_quat geom_size '
  'geom_type site_pos site_quat jnt_pos jnt_axis qpos0'.split()
)
_DERIVED = ('geom_rbound', 'geom_aabb')


class Edit(NamedTuple):
  """A new value for some rows of a model's array, or for an option.

  Attributes:
    field: the array, or a setting such as opt.cone or flag.warmstart.
    rows: which of its rows; none for a setting.
    value: for a setting, as --override spells it.
    kind: of the element that has those rows, if it can have a name.
    element: its index.
  """

  field: str
  rows: Sequence[int]
  value: Any
  kind: str = ''
  element: int = -1


@dataclasses.dataclass(frozen=True, eq=False)
class Difference:
  """One way in which DEPLOYED is not TRAINED.

  Attributes:
    field: in MjModel; or the kind of an element that has no partner.
    element: its name in TRAINED, if it is there.
    text: says what each model has.
    mends: the edits that make DEPLOYED like TRAINED in this, if any do.
    relation: MISSING or EXTRA, for an element that has no partner.
    trained: the value in TRAINED, where numbers say it.
    deployed: likewise, in the frames of TRAINED.
    rows: of `field` in TRAINED, by which training's ranges are looked up.
    also: further fields that differ with it, and their values in DEPLOYED.
    removal: for what is missing, the edits that take it out of TRAINED.
    is_read: whether it changes what is measured, and not how the model moves.
  """

  field: str
  element: str
  text: str
  mends: Sequence[Edit] = ()
  relation: str | None = None
  trained: Any = None
  deployed: Any = None
  rows: Sequence[int] = ()
  also: Sequence[tuple[str, Any]] = ()
  removal: Sequence[Edit] = ()
  is_read: bool = False


def numbers(value: Any, digits: int = 6) -> str:
  """Returns some numbers as MJCF would have them, without trailing zeros."""
  flat = np.ravel(value).astype(float).round(12) + 0.0
  if len(flat) > 4:
    flat = flat[: max(len(np.trim_zeros(flat, 'b')), 1)]
  return ' '.join(f'{each:.{digits}g}' for each in flat[:12])


def both(trained: Any, deployed: Any) -> str:
  return f'{numbers(trained)} in training, {numbers(deployed)} deployed'


def copy_options(source: mujoco.MjModel, target: mujoco.MjModel) -> None:
  for name in dir(source.opt):
    if not name.startswith('_'):
      parameters.put(target, f'opt.{name}', getattr(source.opt, name))


def apply(mjm: mujoco.MjModel, edits: Iterable[Edit]) -> None:
  """Edits a model in place, and brings what is derived from it up to date."""
  edits = list(edits)
  if settings := {e.field: e.value for e in edits if '.' in e.field}:
    # a Change copies its model, which is slow if that has meshes
    empty = mujoco.MjSpec().compile()
    copy_options(mjm, empty)
    copy_options(change.Change(settings).model(empty), mjm)
  arrays = [edit for edit in edits if '.' not in edit.field]
  for edit in arrays:
    getattr(mjm, edit.field)[list(edit.rows)] = edit.value
  fields = {edit.field for edit in arrays}
  if fields & _IN_THE_FILE:
    for kind in ('body', 'geom', 'site'):
      getattr(mjm, f'{kind}_sameframe')[:] = 0
  if fields & {
    *_IN_THE_FILE,
    'geom_contype',
    'geom_conaffinity',
    'geom_margin',
  }:
    # the compiler's trees of bounding boxes no longer hold
    mjm.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    np.bitwise_or.at(mjm.body_contype, mjm.geom_bodyid, mjm.geom_contype)
    np.bitwise_or.at(
      mjm.body_conaffinity, mjm.geom_bodyid, mjm.geom_conaffinity
    )
    np.maximum.at(mjm.body_margin, mjm.geom_bodyid, mjm.geom_margin)
  if arrays:
    mujoco.mj_setConst(mjm, mujoco.MjData(mjm))


def edited(mjm: mujoco.MjModel, edits: Iterable[Edit]) -> mujoco.MjModel:
  mjm = copy.copy(mjm)
  apply(mjm, edits)
  return mjm


def mends_of(found: Iterable[Difference]) -> list[Edit]:
  return [edit for each in found for edit in each.mends]


def paste(mjm: mujoco.MjModel, found: Iterable[Difference]) -> list[str]:
  """Returns the lines of Python that mend some differences in DEPLOYED."""
  found = list(found)
  edits = mends_of(found)
  settings = [
    change.Setting(e.field, None, e.value) for e in edits if '.' in e.field
  ]
  lines = list(change.python(settings))
  arrays = [e for e in edits if '.' not in e.field and e.field not in _DERIVED]
  lines += dict.fromkeys(line for e in arrays for line in _lines(mjm, e))
  if any(edit.field not in _IN_THE_FILE for edit in arrays):
    lines.append('mujoco.mj_setConst(model, mujoco.MjData(model))')
  lines += [
    f'# in the model file: {each.field} {each.element!r}: {each.text}'
    for each in found
    if not each.mends
  ]
  return lines


def _lines(mjm: mujoco.MjModel, edit: Edit) -> Iterator[str]:
  array = getattr(mjm, edit.field)
  value = np.broadcast_to(edit.value, array[list(edit.rows)].shape)
  if edit.field in _IN_THE_FILE:
    name = names.name(mjm, edit.kind, edit.element)
    text = numbers(value)
    if edit.field == 'geom_type':
      text = mujoco.mjtGeom(value.item()).name.partition('_')[2].lower()
    yield f'# in the model file: {edit.field} of {name!r} = {text}'
    return
  name = edit.kind and matching.given_name(mjm, edit.kind, edit.element)
  for row, new in zip(edit.rows, value, strict=True):
    place = str(row)
    if name and edit.field.startswith('dof_'):
      after = row - mjm.jnt_dofadr[edit.element]
      place = f'model.joint({name!r}).dofadr' + (f' + {after}' if after else '')
    elif name and row == edit.element:
      place = f'model.{edit.kind}({name!r}).id'
    if new.ndim:
      width = np.flatnonzero(new != array[row]).max(initial=-1) + 1
      listed = ', '.join(f'{each:.7g}' for each in new[:width].tolist())
      if width:
        yield f'model.{edit.field}[{place}, :{width}] = [{listed}]'
    elif new != array[row]:
      yield f'model.{edit.field}[{place}] = {new.item():.7g}'
