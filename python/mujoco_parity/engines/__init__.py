"""The engines that make Records, with a folder for each engine."""
