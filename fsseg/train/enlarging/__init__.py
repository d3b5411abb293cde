"""Making `pcnet-base` from `pcnet-lite`: its head and splitter move to the larger backbone, and train a little more."""
