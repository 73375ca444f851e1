"""The paper's training, in which every network learns, against the full-size discriminators."""
