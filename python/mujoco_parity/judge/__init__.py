"""From a Record to a Ledger to findings. It runs no backend."""
