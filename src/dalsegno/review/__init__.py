"""`review`: a local page on which to proofread prepared data."""
