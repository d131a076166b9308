"""The public calls: operators, tapes, `prepare`, linear maps and checking."""
