"""Finding the first output in which evaluations of one state differ."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.commands.determinism import parting
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import backend
from mujoco_parity.engines.native import installed
from tests import samples

_SENSED = """
<mujoco>
  <option><flag energy="enable"/></option>
  <worldbody>
    <body name="bob">
      <joint name="pin"/><geom size="0.1"/><site name="s"/>
    </body>
  </worldbody>
  <sensor><accelerometer site="s"/><subtreelinvel body="bob"/></sensor>
</mujoco>"""


class PartingTest(parameterized.TestCase):
  def _locate(self, edit):
    """Edits the second world's outputs, with the stack at rest."""
    mjm = samples.example('stack')
    engine = installed.Backend(mjm, backend.Options())
    run = engine.start(states_lib.initial(mjm))
    run.step(100)
    state = states_lib.initial(mjm).replace(run.read())

    def evaluate(states, step):
      found = engine.evaluate(states, step)
      edit(found.contacts[1], found.rows[1])
      return found

    return parting.locate(mjm, evaluate, state, 0)

  def _reverse(self, contacts, rows):
    contacts[:] = contacts[::-1].copy()
    kind, ids, place = batch.split_keys(rows[:, 0])
    rows[:, 0] = batch.row_keys(kind, len(contacts) - 1 - ids) + place
    rows[:] = rows[np.argsort(rows[:, 0])]

  def test_contact_order_alone_is_no_difference(self):
    self.assertEqual(self._locate(self._reverse), (None, True))

  def test_one_bit_of_a_depth_is_found_in_any_order(self):
    def edit(contacts, rows):
      contacts[0, batch.DIST] = np.nextafter(contacts[0, batch.DIST], 1)
      self._reverse(contacts, rows)

    finding, _ = self._locate(edit)
    self.assertEqual(finding.field, 'contact.dist')
    self.assertEqual(finding.element, 'geoms floor|cube000')

  def test_a_row_is_named_by_its_geoms(self):
    def edit(contacts, rows):
      rows[0, batch.ROW.index('aref')] += 1e-9
      self._reverse(contacts, rows)

    finding, _ = self._locate(edit)
    self.assertEqual(finding.field, 'efc_aref')
    self.assertEqual(finding.element, 'geoms floor|cube000')

  def test_a_lost_contact_is_found(self):
    def edit(contacts, rows):
      contacts[0] = rows[:4] = np.nan

    finding, _ = self._locate(edit)
    self.assertEqual(finding.field, 'contact.count')
    self.assertEqual(finding.element, 'geoms floor|cube000')

  @parameterized.parameters(
    ('efc_J', batch.JACOBIAN), ('efc_force', batch.ROW.index('force'))
  )
  def test_a_rows_jacobian_and_force_are_compared(self, field, column):
    def edit(_, rows):
      rows[0, column] += 1e-9

    finding, _ = self._locate(edit)
    self.assertEqual(
      (finding.field, finding.element), (field, 'geoms floor|cube000')
    )

  def _at_rest(self, mjm, change):
    engine = installed.Backend(mjm, backend.Options())
    evaluate = lambda states, step: change(engine.evaluate(states, step))
    return parting.locate(mjm, evaluate, states_lib.initial(mjm), 0)[0]

  @parameterized.parameters(
    ('cvel', 'body bob', 'linear z'),
    ('cdof_dot', 'dof pin', 'linear z'),
    ('subtree_linvel', 'body bob', 'z'),
    ('subtree_angmom', 'body bob', 'z'),
    ('cacc', 'body bob', 'linear z'),
    ('cfrc_ext', 'body bob', 'linear z'),
    ('cfrc_int', 'body bob', 'linear z'),
    ('energy', 'kinetic energy', None),
  )
  def test_the_last_number_of_an_array_is_named(self, *expected):
    def change(record):
      record.arrays[expected[0]][1, -1] += 1e-9
      return record

    found = self._at_rest(mujoco.MjModel.from_xml_string(_SENSED), change)
    self.assertEqual((found.field, found.element, found.component), expected)

  def test_rows_without_a_jacobian_are_no_difference(self):
    change = lambda record: record.replace(rows=record.rows[..., :-1])
    mjm = mujoco.MjModel.from_xml_path(samples.case('warp_flex_on_ellipsoid'))
    self.assertIsNone(self._at_rest(mjm, change))

  def test_a_contact_with_a_flex_is_named(self):
    def change(record):
      record.contacts[1, 0, batch.DIST] += 1e-9
      return record

    mjm = mujoco.MjModel.from_xml_path(samples.case('warp_flex_on_ellipsoid'))
    found = self._at_rest(mjm, change)
    self.assertEqual(
      (found.field, found.element), ('contact.dist', 'geom cushion|flex patch')
    )


if __name__ == '__main__':
  absltest.main()
