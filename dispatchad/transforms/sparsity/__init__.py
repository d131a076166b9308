"""Which entries of a Jacobian can be nonzero, and the few seeds that recover them."""
