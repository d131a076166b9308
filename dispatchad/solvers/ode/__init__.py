"""Initial value problems, as loops on the tape."""
