"""Marks the test cases that cost too much to run on every change."""

import os
import unittest

SCHEDULED = os.environ.get('MUJOCO_PARITY_SCHEDULED') == '1'

# Decorates a test class or method. Put it below a `parameterized` decorator.
scheduled = unittest.skipUnless(
  SCHEDULED, 'in the scheduled tier; set MUJOCO_PARITY_SCHEDULED=1 to run it'
)
