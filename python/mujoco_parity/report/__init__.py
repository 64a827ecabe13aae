"""Writers for the terminal, JSON, JUnit and HTML."""
