"""One call: read the inputs, find or record a version, plan, run, and fill the result."""
