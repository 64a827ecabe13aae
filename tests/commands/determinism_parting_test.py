"""Finding the first output in which evaluations of one state differ."""

from absl.testing import absltest
import numpy as np

from mujoco_parity.backends import backend
from mujoco_parity.backends.native import installed
from mujoco_parity.commands.determinism import parting
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from tests import fixture


class PartingTest(absltest.TestCase):
  def _locate(self, edit):
    """Edits the second world's outputs, with the stack at rest."""
    mjm = fixture.example('stack')
    engine = installed.Backend(mjm, backend.Options())
    run = engine.start(states_lib.initial(mjm))
    run.step(100)
    state = states_lib.initial(mjm).replace(run.read())

    def evaluate(states, step):
      found = engine.evaluate(states, step)
      edit(found['contact'][1], found['efc'][1])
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


if __name__ == '__main__':
  absltest.main()
