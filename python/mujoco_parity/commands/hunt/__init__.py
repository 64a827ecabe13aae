"""The `hunt` command: judges generated models, and reduces what differs."""
