"""`survey`: one table of many tasks, by default of all the stock ones."""
