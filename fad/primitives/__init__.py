"""The primitives, one family a file, each with all of its rules. `rules` says what a rule is."""
