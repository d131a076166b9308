"""From a tape to its derivatives, and from a tape to a simpler one."""
