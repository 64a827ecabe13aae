"""MuJoCo Playground's environments."""
