"""One call of an operator: reading its inputs, running the function, and filling the result."""
