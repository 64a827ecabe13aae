"""cc/evaluator.h over the Python bindings, for any installed MuJoCo.

It is several times slower, and serves where no C++ build fits the installed
version and none can be compiled. cc/fields.h and cc/constraints.h describe the
fields.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
import contextlib
import copy

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import worlds

CALL, GET, SET, ROUND = range(4)
Op = tuple[int, str, np.ndarray | None]
# a field of the model, some of its entries, and rows of their values; state i
# takes row i % rows
Edit = tuple[str, Sequence[int], np.ndarray]

_WARNING = mujoco.mjtWarning
_UNSTABLE = (
  _WARNING.mjWARN_BADQPOS,
  _WARNING.mjWARN_BADQVEL,
  _WARNING.mjWARN_BADQACC,
)
_FULL = (_WARNING.mjWARN_CONTACTFULL, _WARNING.mjWARN_CNSTRFULL)
_ROW_COLUMNS = ('efc_frictionloss', 'efc_D', 'efc_aref', 'efc_force')
_SPARSE = ('ten_J', 'actuator_moment')


class Evaluator:
  """Runs a program for many states on one MjData."""

  def __init__(self, mjm: mujoco.MjModel) -> None:
    self._mjm = self._shared = mjm
    self._mjd = mujoco.MjData(mjm)
    self._readers: dict[str, Callable[[], np.ndarray]] = {
      'contact': self._contacts,
      'efc': self._rows,
      'efc_J_product': self._jacobian_product,
      'rne': self._rne,
      'gradient': self._gradient,
      'warning': self._warnings,
      'solver_niter': self._iterations,
    }

  def size(self, name: str) -> int | None:
    if name in batch.TABLES or name.startswith(('contact', 'efc_')):
      return 0
    if name == 'gradient':
      return self._mjm.nv + 1
    if name in self._readers or hasattr(self._mjd, name):
      return self._read(name).size
    return None

  def parameter_size(self, name: str) -> int:
    return worlds.field(self._mjm, name).size

  def run(
    self,
    program: Sequence[Op],
    states: int,
    threads: int,
    edits: Sequence[Edit],
  ) -> tuple[list[np.ndarray], dict[int, str]]:
    """Returns a NaN-padded array for each GET, and MuJoCo's errors by state."""
    del threads  # the GIL would allow only one
    gets = [name for kind, name, _ in program if kind == GET]
    steps = [(kind, name) for kind, name, _ in program]
    inputs = [values for _, _, values in program if values is not None]
    rows, errors = [], {}
    for state in range(states):
      with self._in_world(edits, state):
        row, error = self._once(steps, (values[state] for values in inputs))
      rows.append(row)
      if error is not None:
        errors[state] = error

    arrays = []
    for at, name in enumerate(gets):
      width = max([self.size(name) or 0] + [row[at].size for row in rows])
      arrays.append(np.full((states, width), np.nan))
      for state, row in enumerate(rows):
        arrays[-1][state, : row[at].size] = row[at]
    return arrays, errors

  def bind(
    self,
    programs: Sequence[Sequence[tuple[int, str]]],
    threads: int,
    edits: Sequence[Edit],
  ) -> Callable[..., tuple[list[np.ndarray], bool]]:
    """Returns a function that does what cc/runner.h does, for one thread."""
    del threads

    def run(
      program: int, state: int, inputs: Sequence[np.ndarray]
    ) -> tuple[list[np.ndarray], bool]:
      with self._in_world(edits, state):
        reads, error = self._once(programs[program], inputs)
      return reads, error is not None

    return run

  @contextlib.contextmanager
  def _in_world(self, edits: Sequence[Edit], state: int) -> Iterator[None]:
    if edits and self._mjm is self._shared:
      self._mjm = copy.copy(self._shared)
    changes = [(name, np.array(at, int), values) for name, at, values in edits]
    for name, columns, values in changes:
      worlds.write(self._mjm, name, columns, values[state % len(values)])
    yield
    for name, columns, _ in changes:
      usual = worlds.field(self._shared, name)[columns]
      worlds.write(self._mjm, name, columns, usual)

  def _once(
    self, program: Sequence[tuple[int, str]], inputs: Iterable[np.ndarray]
  ) -> tuple[list[np.ndarray], str | None]:
    """Returns what a program reads in one state, and MuJoCo's error if any."""
    reads, values = [], iter(inputs)
    try:
      for kind, name in program:
        if kind == CALL:
          getattr(mujoco, f'mj_{name}')(self._mjm, self._mjd)
        elif kind == GET:
          reads.append(self._read(name))
        elif kind == ROUND:
          self._write(name, self._read(name).astype(np.float32))
        else:
          self._write(name, next(values).ravel())
    except mujoco.FatalError as error:
      mujoco.mj_resetData(self._mjm, self._mjd)
      unread = [name for kind, name in program if kind == GET][len(reads) :]
      reads += [np.full(self.size(name) or 0, np.nan) for name in unread]
      return reads, str(error)
    return reads, None

  def _read(self, name: str) -> np.ndarray:
    if name in self._readers:
      return self._readers[name]().ravel()
    if name in _SPARSE:
      rows, at, flat = self._pattern(name)
      result = np.zeros(rows * self._mjm.nv)
      result[flat] = getattr(self._mjd, name)[at]
      return result
    return np.array(getattr(self._mjd, name), float).ravel()

  def _write(self, name: str, values: np.ndarray) -> None:
    if name == 'contact':
      self._write_contacts(values.reshape(-1, batch.TABLES[name]))
      return
    if name == 'contact_rigid':
      columns = batch.TABLES['contact'] + batch.SURFACE_COLUMNS
      self._write_rigid_contacts(values.reshape(-1, columns))
      return
    if name in _ROW_COLUMNS:
      self._write_rows(name, values.reshape(-1, len(batch.ROW)))
      return
    target = getattr(self._mjd, name)
    finite = np.isfinite(values)
    if name in _SPARSE:
      _, at, flat = self._pattern(name)
      target[at] = np.where(finite[flat], values[flat], target[at])
    elif isinstance(target, np.ndarray):
      np.copyto(target.reshape(-1), values, 'unsafe', finite)
    elif finite[0]:
      setattr(self._mjd, name, type(target)(values[0]))

  def _pattern(self, name: str) -> tuple[int, np.ndarray, np.ndarray]:
    """Returns the rows, and each entry's sparse and dense index."""
    owner, prefix = (
      (self._mjm, 'ten_J') if name == 'ten_J' else (self._mjd, 'moment')
    )
    rownnz, rowadr, colind = (
      getattr(owner, f'{prefix}_{part}')
      for part in ('rownnz', 'rowadr', 'colind')
    )
    row, at = batch.expand(rowadr, rownnz)
    return len(rownnz), at, row * self._mjm.nv + colind[at]

  def _contacts(self) -> np.ndarray:
    contact = self._mjd.contact
    columns = {name: getattr(contact, name) for name in batch.CONTACT}
    columns['geom'] = batch.colliders(self._mjm, contact.geom, contact.flex)
    return np.column_stack(list(columns.values()))

  def _write_contacts(self, table: np.ndarray) -> None:
    geoms = table[:, batch.CONTACT['geom']]
    valid = np.isfinite(table).all(1) & np.isin(
      table[:, batch.DIM], (1, 3, 4, 6)
    )
    valid &= ((geoms >= 0) & (geoms < self._mjm.ngeom)).all(1)
    table = table[valid]
    self._mjd.ncon = 0
    for _ in table:
      mujoco.mj_addContact(self._mjm, self._mjd, mujoco.MjContact())
    contact, table = self._mjd.contact, table[: self._mjd.ncon]
    for name, columns in batch.CONTACT.items():
      target = getattr(contact, name)
      target[...] = table[:, columns].reshape(target.shape)
    contact.geom1[:], contact.geom2[:] = table[:, 0], table[:, 1]
    contact.exclude[:] = contact.dist >= contact.includemargin
    for unused in (contact.flex, contact.elem, contact.vert):
      unused[:] = -1
    contact.efc_address[:] = -1
    surface = table[:, batch.TABLES['contact'] :]
    if surface.size and hasattr(contact, 'adhesion'):
      contact.adhesion[:] = surface[:, 0]
      contact.exclude[contact.adhesion != 0] = 0
    if surface.size and hasattr(contact, 'surfacevel'):
      contact.surfacevel[:] = surface[:, 1:]

  def _write_rigid_contacts(self, table: np.ndarray) -> None:
    of_flexes = [copy.copy(c) for c in self._mjd.contact if c.geom.min() < 0]
    self._write_contacts(table)
    for contact in of_flexes:
      mujoco.mj_addContact(self._mjm, self._mjd, contact)

  def _keys(self) -> np.ndarray:
    keys = batch.row_keys(self._mjd.efc_type, self._mjd.efc_id)
    return keys + batch.places(keys)

  def _rows(self) -> np.ndarray:
    columns = [getattr(self._mjd, f'efc_{name}') for name in batch.ROW[1:]]
    return np.column_stack([self._keys(), *columns])

  def _write_rows(self, name: str, table: np.ndarray) -> None:
    if not (self._mjd.nefc and len(table)):
      return
    keys = self._keys()
    found = table[np.searchsorted(table[:, 0], keys).clip(max=len(table) - 1)]
    values = found[:, batch.ROW.index(name.removeprefix('efc_'))]
    use = (found[:, 0] == keys) & np.isfinite(values)
    if name == 'efc_D':
      use &= values > 0
      self._mjd.efc_R[use] = 1 / values[use]
    getattr(self._mjd, name)[use] = values[use]

  def _jacobian_product(self) -> np.ndarray:
    mjd, product = self._mjd, np.zeros(self._mjd.nefc)
    mujoco.mj_mulJacVec(self._mjm, mjd, product, mjd.qfrc_inverse)
    return product

  def _rne(self) -> np.ndarray:
    force = np.zeros(self._mjm.nv)
    mujoco.mj_rne(self._mjm, self._mjd, 0, force)
    return force

  def _gradient(self) -> np.ndarray:
    mjm, mjd = self._mjm, self._mjd
    residual, cost, inertial = np.zeros(mjd.nefc), np.zeros(1), np.zeros(mjm.nv)
    mujoco.mj_mulJacVec(mjm, mjd, residual, mjd.qacc)
    # this last argument was removed after 3.10.0
    flag = (
      [0] if 'flg_coneHessian' in mujoco.mj_constraintUpdate.__doc__ else []
    )
    mujoco.mj_constraintUpdate(mjm, mjd, residual - mjd.efc_aref, cost, *flag)
    mujoco.mj_mulM(mjm, mjd, inertial, mjd.qacc)
    inertial -= mjd.qfrc_smooth
    cost += inertial @ (mjd.qacc - mjd.qacc_smooth) / 2
    return np.concatenate([cost, inertial - mjd.qfrc_constraint])

  def _warnings(self) -> np.ndarray:
    number = self._mjd.warning.number
    found = [sum(number[int(i)] for i in kind) for kind in (_UNSTABLE, _FULL)]
    number[:] = 0
    return np.array(found, float)

  def _iterations(self) -> np.ndarray:
    used = self._mjd.solver_niter[: max(self._mjd.nisland, 1)]
    return np.array([used.max()], float)
