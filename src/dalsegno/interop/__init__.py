"""Other projects' checkpoints: finding them, opening them without their code, and their names for weights."""
