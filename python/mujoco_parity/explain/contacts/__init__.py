"""Known causes of a difference in contacts."""
