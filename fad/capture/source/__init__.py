"""From a function to its rewritten version, which has a hook at each call, operator, subscript and attribute."""
